"""An installation of the last release is upgraded while it schedules."""

import os
from collections import Counter

import pytest

from e2e.release import CHART, NAME, Release, forbidden_requests
from e2e.tools import ARTIFACTS, get, kubectl, new_namespace, wait
from e2e.workloads import name_of, node_of

POLICY = """\
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- {name: two-per-node, plugin: GroupCap, args: {max: 2, groupBy: [group]}}
"""


@pytest.fixture
def released(tmp_path):
    if "E2E_RELEASED_IMAGE" not in os.environ:
        pytest.skip("the last release is not in this clone: run `git fetch --unshallow`")
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    repository, tag = os.environ["E2E_RELEASED_IMAGE"].split(":")
    release = Release(new_namespace("scheduler"))
    release.install(
        f"--set=image.repository={repository},image.tag={tag}",
        f"--set-file=policy={policy}",
        chart=ARTIFACTS / "released/manifests/chart",
    )
    try:
        release.wait_ready()
        yield release
    finally:
        release.uninstall()
        kubectl("delete", "namespace", release.namespace, "--wait=false")


def test_upgrade_from_the_last_release_keeps_scheduling_and_the_cap(released, image, workloads):
    old = released.replicas()
    assert "--peer-selector" not in old[0].exec("extender", "serve", "--help")
    plan = ("configmap", f"{NAME}-policy-plan", "-n", released.namespace)
    stored = get(*plan)["data"]
    workloads.deploy(8, terminationGracePeriodSeconds=0)

    def full():
        """A pod too many stays until the next deletion, and this looks before each one."""
        bound = workloads.bound()
        per_node = Counter(map(node_of, bound))
        assert max(per_node.values(), default=0) <= 2, per_node
        return len(bound) == 4 and bound

    def free_two_slots_for_six_rivals():
        leaving = map(name_of, wait(full, "every slot to be taken")[:2])
        kubectl("delete", "pods", *leaving, "-n", workloads.namespace)

    free_two_slots_for_six_rivals()
    # The steps of CHANGELOG.md.
    kubectl("apply", "--filename", CHART / "crds")
    released.upgrade(f"--set=image.repository={image[0]},image.tag={image[1]}")
    wait(
        lambda: free_two_slots_for_six_rivals() or set(old).isdisjoint(released.replicas()),
        "the old replicas to go",
    )
    released.wait_ready()
    free_two_slots_for_six_rivals()

    assert workloads.settle(running=4, refused=4, by="two-per-node") == [2, 2]
    assert "--peer-selector" in released.exec("extender", "serve", "--help")
    assert get(*plan)["data"] == stored
    assert {pod["spec"]["priorityClassName"] for pod in released.pods()} == {NAME}
    logs = "".join(replica.all_logs() for replica in released.replicas())
    assert f'"Bound pod" pod="{workloads.namespace}/' in logs
    assert forbidden_requests(logs) == []

    released.uninstall()
    assert released.leftovers() == []
