"""kube-scheduler is asked for no more than the policy needs."""

import pytest
import yaml
from click.testing import CliRunner

from extender._cli.scheduler_config import scheduler_config
from tests.support.scenes import policy_text

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}}


@pytest.mark.parametrize(
    ("rule", "percentage", "verb"),
    [
        (None, None, "prioritize"),
        (CAP, None, ""),
        (CAP | {"mode": "audit"}, None, ""),
        (CAP | {"weight": 1}, None, "prioritize"),
        (CAP | {"mode": "prefer"}, None, "prioritize"),
        (CAP | {"shortlist": 3}, 100, "prioritize"),
        ({"name": "gpu", "plugin": "GPUShare"}, 100, "prioritize"),
    ],
)
def test_all_nodes_and_scores_are_asked_for_only_if_a_rule_needs_them(
    tmp_path, rule, percentage, verb
):
    (policy := tmp_path / "policy.yaml").write_text(policy_text(rule))

    result = CliRunner().invoke(scheduler_config, [f"--policy={policy}"] if rule else [])

    config = yaml.safe_load(result.output)
    assert config.get("percentageOfNodesToScore") == percentage
    assert config["extenders"][0]["prioritizeVerb"] == verb
