"""The cast of the integration tests: brokers, of which a node may hold one."""

import json
import signal
from collections import Counter
from contextlib import contextmanager

from extender.sandbox import pod, wait_until

BROKERS = {"podSelector": {"matchLabels": {"role": "broker"}}}
ONE_PER_NODE = [{"name": "one-broker", "plugin": "GroupCap", "match": BROKERS, "args": {"max": 1}}]
REFUSED = "kube-extender rule one-broker: "
NOT_READY = "kube-extender is not ready: waiting for "


def policy_text(*rules):
    return json.dumps(
        {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
    )


def broker(name, node=None, **options):
    return pod(name, node=node, labels={"role": "broker", **options.pop("labels", {})}, **options)


def candidate(**options):
    """A broker to ask about. It is not in the API server, which only bind would notice."""
    manifest = broker("candidate", **options)
    manifest["metadata"]["uid"] = "candidate-uid"
    return manifest


def priority_class(name, value, **annotations):
    metadata = {"name": name, "annotations": annotations}
    return {"kind": "PriorityClass", "metadata": metadata, "value": value}


def placements(api, labels=""):
    """Each bound pod's node, from one consistent list."""
    pods = api.list("Pod", labels=labels, fields="spec.nodeName!=")
    return {item["metadata"]["name"]: item["spec"]["nodeName"] for item in pods}


def pods_per_node(api, labels=""):
    return Counter(placements(api, labels).values())


def refused_pods(api):
    """The pending pods whose last attempt one of the extender's rules refused."""
    return [
        item["metadata"]["name"]
        for item in api.list("Pod", fields="spec.nodeName=")
        if "kube-extender rule" in json.dumps(item["status"])
    ]


def wait_for_status(extender, **expected):
    """Wait until /status has these values, which shows that the events have been handled."""

    def actual():
        status = extender.status()
        return {key: status[key] for key in expected}

    try:
        wait_until(lambda: actual() == expected)
    except TimeoutError:
        assert actual() == expected


def wait_for_refusal(api, name, text=REFUSED):
    """Wait until kube-scheduler has recorded this refusal in the pod's condition."""
    wait_until(lambda: text in api.scheduling_message(name), f"{name} to be refused with {text!r}")
    assert api.node_of(name) is None


@contextmanager
def until_woken(scheduler, api, name):
    """Pause kube-scheduler until then, as before 1.33 a retry of its own could come first."""
    scheduler.send_signal(signal.SIGSTOP)
    try:
        yield
        wait_until(lambda: was_woken(api, name), f"{name} to be woken")
    finally:
        scheduler.send_signal(signal.SIGCONT)


def was_woken(api, name):
    return "kube-extender/woken-at" in api.get("Pod", name)["metadata"].get("annotations", {})


def per_zone(limit, **fields):
    args = {"max": limit, "topologyKey": "topology.kubernetes.io/zone"}
    return {"name": "zones", "plugin": "GroupCap", "match": BROKERS, "args": args, **fields}


def budget(api, name, labels, *, allowed):
    """With the status that the disruption controller would give it."""
    spec = {"selector": {"matchLabels": labels}, "maxUnavailable": allowed}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})
    healthy = len(api.list("Pod", labels=",".join(map("=".join, labels.items()))))
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": allowed,
        "currentHealthy": healthy,
        "desiredHealthy": healthy - allowed,
        "expectedPods": healthy,
    }
    api.patch("PodDisruptionBudget", name, {"status": status}, subresource="status")


def terminating(api):
    pods = (each["metadata"] for each in api.list("Pod"))
    return sorted(each["name"] for each in pods if "deletionTimestamp" in each)


def wait_for_note(extender, name, text):
    """Wait until the extender has said this about making room for the pod."""

    def notes():
        waiting = extender.status()["waiting"]
        return " ".join(
            n for each in waiting if each["pod"].endswith(f"/{name}") for n in each["notes"]
        )

    wait_until(lambda: text in notes(), f"the note {text!r}")


def wait_for_bind(api, name):
    return wait_until(lambda: api.node_of(name), f"{name} to be bound", timeout=60)
