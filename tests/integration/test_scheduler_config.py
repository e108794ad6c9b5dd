"""What `extender scheduler-config` prints starts kube-scheduler as it is."""

import pytest
import yaml

from extender.sandbox import node, pod, wait_until
from tests.support.commands import error_of, output_of

DEFAULT = "--scheduler-name=default-scheduler"


def test_default_scheduler_starts_with_the_printed_configuration(sandbox, api, serve, tmp_path):
    extender = serve()
    flags = DEFAULT, f"--url={extender.url}"
    printed = output_of("scheduler-config", *flags, env={"KUBECONFIG": sandbox.kubeconfig})
    (config := tmp_path / "config.yaml").write_text(printed)

    # As under kubeadm, whose --kubeconfig flag is ignored. The last --config is the one used.
    sandbox.start_scheduler(flags=[f"--kubeconfig={sandbox.kubeconfig}", f"--config={config}"])
    api.create_all([node("a"), pod("web", scheduler="default-scheduler")])

    wait_until(lambda: api.node_of("web"))
    extender.wait_for_log('"Bound pod"', "default/web")
    api.delete("Lease", "kube-scheduler", "kube-system")


@pytest.mark.parametrize(
    ("flags", "variable", "named"),
    [
        ([DEFAULT], "", "/etc/kubernetes/scheduler.conf"),
        ([DEFAULT], ":/a", "/a"),
        ([DEFAULT, "--kubeconfig=/c"], "/a:/b", "/c"),
        (["--kubeconfig=/c"], "", "/c"),
        ([], "/a", None),  # A second scheduler has a service account, and not the caller's files.
    ],
)
def test_kubeconfig_comes_from_the_flag_or_the_environment(flags, variable, named):
    config = yaml.safe_load(output_of("scheduler-config", *flags, env={"KUBECONFIG": variable}))
    assert config.get("clientConnection", {}).get("kubeconfig") == named


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([DEFAULT], "KUBECONFIG names several files"),
        (["--url=https://a", "--client-certificate=a", "--client-key=b"], "needs an https --url"),
        (["--client-certificate=a", "--client-key=b", "--certificate-authority=c"], "https --url"),
    ],
)
def test_configuration_that_would_not_work_or_not_verify_is_refused(flags, cause):
    assert cause in error_of("scheduler-config", *flags, env={"KUBECONFIG": "/a:/b"})


@pytest.mark.parametrize(("version", "seconds"), [("v1.32.9-eks", 10), ("1.33", 25), (None, 25)])
def test_backoff_is_long_only_where_an_idle_scheduler_skips_it(version, seconds):
    flags = [f"--kubernetes-version={version}"] if version else []
    assert yaml.safe_load(output_of("scheduler-config", *flags))["podMaxBackoffSeconds"] == seconds
