"""`shortlist: N` sends kube-scheduler only the best nodes."""

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import ONE_PER_NODE, broker, placements, pods_per_node

GPU = "nvidia.com/gpu"


def test_a_deployment_is_packed_in_spite_of_default_spreading(sandbox, api, serve):
    api.create_all(node(name, resources={GPU: 8}) for name in "abcd")
    args = {"strategy": "MostAllocated", "resources": {GPU: 1}}
    extender = serve(
        policy=[{"name": "pack", "plugin": "ResourceFit", "shortlist": 1, "args": args}]
    )
    sandbox.start_scheduler(extender)
    sandbox.start_controller_manager()
    template = pod("", labels={"app": "train"}, limits={GPU: 1})
    spec = {"replicas": 12, "selector": {"matchLabels": {"app": "train"}}, "template": template}

    api.create({"kind": "Deployment", "metadata": {"name": "train"}, "spec": spec})

    wait_until(lambda: len(placements(api)) == 12)
    assert pods_per_node(api) == {"a": 8, "b": 4}
    assert extender.metric("extender_request_duration_seconds_count", verb="prioritize") == 0


def test_the_only_node_left_is_held_and_ranks_last_if_the_pod_comes_back(api, serve):
    api.create_all(node(name) for name in "abc")
    first, second = api.create_all([broker("first"), broker("second")])
    extender = serve(policy=[ONE_PER_NODE[0] | {"shortlist": 1}])

    assert extender.feasible(first, "cba") == ["a"]
    assert extender.feasible(second, "cba") == ["b"]

    assert extender.feasible(first, "cba") == ["c"]
    assert extender.feasible(first, "cba") == ["a"]
    assert extender.bind(first, "a") is None
    assert [each["pod"] for each in extender.status()["holds"]] == ["default/second"]
