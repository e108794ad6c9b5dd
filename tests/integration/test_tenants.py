"""What one workload or tenant does wrong, or merely does too, stops nobody else."""

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import (
    BROKERS,
    broker,
    placements,
    refused_pods,
    wait_for_bind,
    wait_for_refusal,
)


def namespace(name):
    return {"kind": "Namespace", "metadata": {"name": name}}


def test_pods_with_a_misspelt_image_do_not_keep_the_slots_for_starting(sandbox, api, serve):
    api.create_all([node("a"), node("b"), namespace("other")])
    throttle = {"name": "gentle-start", "plugin": "StartupThrottle", "args": {"max": 2}}
    sandbox.start_scheduler(serve(policy=[throttle]))
    api.create_all(pod(f"typo-{number}") for number in range(8))
    wait_until(lambda: len(placements(api)) == 4 and len(refused_pods(api)) == 4)
    api.create(pod("web", namespace="other"))

    def fail_to_pull():
        state = {"waiting": {"reason": "ImagePullBackOff"}}
        status = {"containerStatuses": [{"name": "main", "state": state}]}
        for name in (bound := placements(api)).keys() - {"web"}:
            api.patch("Pod", name, {"status": status}, subresource="status")
        return len(bound) == 9

    wait_until(fail_to_pull, "every pod to be bound", timeout=60)


def test_one_chart_in_two_namespaces_has_a_cap_in_each(sandbox, api, serve):
    api.create_all([node("a"), namespace("staging")])
    args = {"max": 1, "groupBy": ["metadata.namespace", "cluster"]}
    rule = {"name": "one-broker", "plugin": "GroupCap", "match": BROKERS, "args": args}
    api.create(broker("kafka-0", "a", namespace="staging", labels={"cluster": "kafka"}))
    sandbox.start_scheduler(extender := serve(policy=[rule]))

    api.create(broker("kafka-0", labels={"cluster": "kafka"}))
    assert wait_for_bind(api, "kafka-0") == "a"

    api.create(broker("kafka-1", labels={"cluster": "kafka"}))
    wait_for_refusal(api, "kafka-1")
    extender.wait_for_log("1 of 1 pods with metadata.namespace=default,cluster=kafka")
