"""The plugins that people copy: a bad annotation neither lifts a limit nor closes a node."""

import re
from pathlib import Path

import pytest

from extender.sandbox import node, pod

ROOT = Path(__file__).parents[2]
BAD = ["-1T", "-100", "10Mbit", "", "1e999999999", "²", "9" * 5000]


@pytest.mark.parametrize(
    ("page", "plugin", "args", "key", "over_half"),
    [
        ("README.md", "Scratch", {"maxGib": 100}, "scratch-gib", "60"),
        (
            "docs/tutorial.md",
            "Bandwidth",
            {"perNode": "1G"},
            "kubernetes.io/egress-bandwidth",
            "600M",
        ),
    ],
    ids=["README", "tutorial"],
)
def test_a_bad_value_stops_only_its_own_pod(
    api, serve, tmp_path, page, plugin, args, key, over_half
):
    source = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    (path := tmp_path / "example.py").write_text(source)

    def wanting(name, value, **options):
        return api.create(pod(name, annotations={key: value}, **options))

    api.create_all([node("a"), node("overfull")])
    for number, value in enumerate(BAD):
        wanting(f"running-{number}", value, node="a")
    wanting("greedy", over_half.replace("60", "6000"), node="overfull")
    extender = serve("--plugin", path, policy=[{"name": "r", "plugin": plugin, "args": args}])

    for number, value in enumerate(BAD):
        assert " is not a " in extender.bind(wanting(f"bad-{number}", value), "a")
    assert extender.bind(wanting("first", over_half), "a") is None
    assert "not enough" in extender.bind(wanting("second", over_half), "a")
    assert extender.bind(api.create(pod("modest")), "overfull") is None
    assert not extender.log_lines("Plugin failed")
