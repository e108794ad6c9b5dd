"""The workload that a pod belongs to, as its author knows it."""

import re

from extender._model.pod import Pod

_WEEK = 7 * 24 * 3600


def workload_of(pod: Pod) -> str:
    """Such as "Deployment shop/web". It goes by names, as only the pod is at hand."""
    kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
    revision = pod.labels.get("pod-template-hash")
    if kind == "ReplicaSet" and revision and name.endswith(f"-{revision}"):
        kind, name = "Deployment", name.removesuffix(f"-{revision}")
    # A CronJob's run ends in the minute that it was due, which tells it from a date or a number.
    run = re.fullmatch(r"(.+)-([0-9]{8})", name) if kind == "Job" else None
    if run and abs(pod.created - 60 * int(run[2])) < _WEEK:
        kind, name = "CronJob", run[1]
    return f"{kind} {pod.namespace}/{name}"[:400]
