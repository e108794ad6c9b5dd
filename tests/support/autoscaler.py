"""A stand-in for cluster-autoscaler. It knows of no extender, and looks only at the pods."""

import itertools
import threading
import time

from extender._model.resources import amounts
from extender.sandbox import node

HOSTNAME = "kubernetes.io/hostname"


class Autoscaler:
    """Adds a node from the first of its groups that suits a pod which no node suits.

    It goes by a node's size, and not by what runs there. A group has the keywords of `make`.
    With `returns_after`, it removes the nodes that it added once they are empty and that old.
    """

    def __init__(self, api, *groups, make=node, returns_after=None):
        self.added = []
        self._make, self._returns_after, self._born = make, returns_after, {}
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
                    self.help(pod["spec"])
            if self._returns_after is not None:
                self._return_empty_nodes()

    def _return_empty_nodes(self):
        for name, born in list(self._born.items()):
            is_old = time.monotonic() - born > self._returns_after
            if is_old and not self._api.list("Pod", fields=f"spec.nodeName={name}"):
                self._api.delete("Node", name)
                del self._born[name]

    def help(self, spec):
        if spec.get("priority", 0) < -10 or any(_suits(spec, n) for n in self._api.list("Node")):
            return
        name = f"added-{next(self._serial)}"
        for group in self._groups:
            if _suits(spec, new := self._make(name, **group)):
                self.added.append(self._api.create(new)["metadata"]["name"])
                self._born[name] = time.monotonic()
                return


def _suits(spec, manifest):
    labels = manifest["metadata"]["labels"]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get(
        "nodeSelectorTerms"
    )
    size = amounts(manifest["status"]["allocatable"])
    requests = amounts(spec["containers"][0]["resources"].get("requests"))
    if any(amount > size[name] for name, amount in requests.items()):
        return False
    return spec.get("nodeSelector", {}).items() <= labels.items() and (
        not terms or any(all(_holds(e, labels) for e in t["matchExpressions"]) for t in terms)
    )


def _holds(expression, labels):
    if expression["operator"] == "Exists":
        return expression["key"] in labels
    return (labels.get(expression["key"]) in expression["values"]) == (
        expression["operator"] == "In"
    )
