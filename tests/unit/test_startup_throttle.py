"""Which pods are starting, and that those which never finish starting stop nobody else."""

import pytest

from extender.testing import Cluster, node, pod


def waiting(reason):
    return {"state": {"waiting": {"reason": reason}}}


def of(workload, name, **options):
    manifest = pod(name, **options)
    owner = {"kind": "ReplicaSet", "name": workload, "uid": workload, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


@pytest.mark.parametrize("field", ["containerStatuses", "initContainerStatuses"])
@pytest.mark.parametrize(
    ("status", "is_starting"),
    [
        (waiting("ContainerCreating"), True),
        (waiting("PodInitializing"), True),
        ({"state": {"running": {}}, "restartCount": 1}, True),
        ({"state": {"terminated": {"exitCode": 0}}}, True),
        (waiting("ErrImagePull"), False),
        (waiting("ImagePullBackOff"), False),
        (waiting("InvalidImageName"), False),
        (waiting("CreateContainerConfigError"), False),
        (waiting("CrashLoopBackOff"), False),
        ({"state": {"terminated": {"exitCode": 1}}}, False),
        ({"state": {"running": {}}, "restartCount": 2}, False),
    ],
)
def test_a_pod_that_cannot_start_is_not_starting(field, status, is_starting):
    cluster = Cluster("StartupThrottle", {"max": 1})
    cluster.apply(node("a"), pod("first", node="a"))
    cluster.patch("Pod", "first", {"status": {field: [{"name": "main", **status}]}})
    assert cluster.feasible(pod("next")) == ([] if is_starting else ["a"])


def test_a_pod_that_is_shutting_down_is_not_starting():
    cluster = Cluster("StartupThrottle", {"max": 1})
    cluster.apply(node("a"), pod("first", node="a"))
    cluster.patch("Pod", "first", {"metadata": {"deletionTimestamp": "2100-01-01T00:00:00Z"}})
    assert cluster.feasible(pod("next")) == ["a"]


def test_others_pass_one_at_a_time_beside_pods_that_never_turn_ready():
    cluster = Cluster("StartupThrottle", {"max": 2})
    cluster.apply(node("a"), of("stuck", "s1", node="a"), of("stuck", "s2", node="a"))
    cluster.advance(59)
    assert cluster.feasible(of("web", "w1")) == []

    cluster.advance(2)
    assert cluster.feasible(of("stuck", "s3")) == []
    assert cluster.schedule(of("web", "w1")) == "a"
    assert cluster.feasible(of("api", "a1")) == []

    cluster.set_ready("w1")
    assert cluster.schedule(of("api", "a1")) == "a"


def test_the_pods_of_a_namespace_that_have_no_owner_are_one_workload():
    cluster = Cluster("StartupThrottle", {"max": 1})
    cluster.apply(node("a"), pod("stuck", node="a"))
    cluster.advance(61)
    assert cluster.feasible(pod("next")) == []
    assert cluster.feasible(pod("next", namespace="other")) == ["a"]


def test_a_remembered_verdict_is_shared_only_until_a_workload_is_slow():
    cluster = Cluster("StartupThrottle", {"max": 1})
    cluster.apply(node("a"), of("slow", "first", node="a"))
    for seconds, others in (0, []), (45, []), (20, ["a"]):
        cluster.advance(seconds)
        assert cluster.feasible(of("slow", "second")) == []
        assert cluster.feasible(of("other", "new")) == others
