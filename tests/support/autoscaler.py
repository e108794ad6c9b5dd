"""A stand-in for cluster-autoscaler. It knows of no extender, and looks only at the pods."""

import itertools
import threading

from extender.sandbox import node

HOSTNAME = "kubernetes.io/hostname"


class Autoscaler:
    """Adds a node from the first of its groups that suits a pod which no node suits.

    Resources are left out: in these tests every pod fits on every node.
    """

    def __init__(self, api, *groups):
        self.added = []
        self._api, self._groups = api, groups or [{}]
        self._serial, self._stop = itertools.count(1), threading.Event()
        self._thread = threading.Thread(target=self._work)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stop.set()
        self._thread.join()

    def _work(self):
        while not self._stop.wait(0.2):
            for pod in self._api.list("Pod", fields="spec.nodeName="):
                conditions = pod["status"].get("conditions", ())
                if any(each.get("reason") == "Unschedulable" for each in conditions):
                    self._help(pod["spec"])

    def _help(self, spec):
        if spec.get("priority", 0) < -10 or any(_suits(spec, n) for n in self._api.list("Node")):
            return
        name = f"added-{next(self._serial)}"
        for group in self._groups:
            if _suits(spec, new := node(name, **group)):
                self.added.append(self._api.create(new)["metadata"]["name"])
                return


def _suits(spec, manifest):
    labels = manifest["metadata"]["labels"]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get(
        "nodeSelectorTerms"
    )
    return spec.get("nodeSelector", {}).items() <= labels.items() and (
        not terms or any(all(_holds(e, labels) for e in t["matchExpressions"]) for t in terms)
    )


def _holds(expression, labels):
    if expression["operator"] == "Exists":
        return expression["key"] in labels
    return (labels.get(expression["key"]) in expression["values"]) == (
        expression["operator"] == "In"
    )
