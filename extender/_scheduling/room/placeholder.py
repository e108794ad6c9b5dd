"""The pod that stands in for a refused one, in a form that autoscalers do add a node for."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._engine.new_node import NEW, Demands, devices_lacking
from extender._model.filters import HOSTNAME, REQUIRED, Answer, Terms, required_terms
from extender._model.frozen import Amounts
from extender._model.node import Node
from extender._model.pod import Pod, decode_pod
from extender._model.selector import matches_expression
from extender._model.taints import Taint

LABEL = "kube-extender/placeholder"
KIND = f"{LABEL}-kind"  # of the pod that it was made for
_LEASE = f"{LABEL}-lease"
MESSAGE = "It stands in for pods that need a new node, and never runs."
UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": MESSAGE,
}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MAX_TERMS = 50
# What a node has while it boots, and the autoscalers' own marks.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.", "karpenter.sh/", "cluster-autosc")


@dataclass(frozen=True)
class Installation:
    """Tells its own placeholders from those of another in the same namespace."""

    namespace: str
    lease: str  # as namespace/name, or empty
    former_label: str  # what release 0.1 gave them, with no annotation

    @property
    def label(self) -> str:
        return self.lease.partition("/")[2][:63].rstrip(".-") or "true"

    def owns(self, pod: Pod) -> bool:
        if pod.namespace != self.namespace or LABEL not in pod.labels:
            return False
        if _LEASE in pod.annotations:
            return pod.annotations[_LEASE] == self.lease
        return pod.labels[LABEL] == self.former_label


@dataclass(frozen=True)
class Placeholder:
    pod: Pod
    terms: Terms
    requests: Mapping[str, str]

    @classmethod
    def of(
        cls, pod: Pod, demands: Demands, pinned: Sequence[Terms], ignored: Container[str]
    ) -> "Placeholder | None":
        """None if the pod's own affinity, or its volumes', rules out every node that would help."""
        selector = [
            {"key": key, "operator": "In", "values": [value]}
            for key, value in pod.spec.node_selector.items()
        ]
        terms, requirements = [], demands.labels
        for parts in product(*filter(None, [required_terms(pod), *pinned])):
            expressions = [e for part in parts for e in part.get("matchExpressions") or ()]
            names_node = any(
                e.get("operator") == "In" for part in parts for e in part.get("matchFields") or ()
            )
            if not names_node and _is_satisfiable([*selector, *expressions, *requirements]):
                terms.append({"matchExpressions": [*expressions, *requirements]})
            if len(terms) == _MAX_TERMS:
                break
        requests = {
            name: f"{amount}{'m' * (name == 'cpu')}"
            for name, amount in {**pod.requests, **demands.requests}.items()
            if name not in ignored
        }
        return cls(pod, terms, requests) if terms else None

    def name(self, installation: Installation) -> str:
        """The same for pods that need the same node, in every replica."""
        needs = msgspec.json.encode([installation.lease, self._spec(self.terms)], order="sorted")
        return f"placeholder-{hashlib.sha256(needs).hexdigest()[:16]}"

    def suits(self, engine: Engine, node: Node) -> bool:
        """Whether kube-scheduler would pass it on that node, once booted and with only daemons."""
        pod, fresh = self._as_pod, engine.fresh_node(node)
        coming = {name: pod.requests[name] for name in devices_lacking(engine, pod, node)}
        daemons = [each.requests for each in node.pods if each.daemon]
        booted = Node(
            name=NEW,
            labels=node.labels,
            taints=tuple(taint for taint in node.taints if not is_passing(taint)),
            allocatable=Amounts({**fresh.allocatable, **coming}),
            requests=Amounts({name: sum(each[name] for each in daemons) for name in pod.requests}),
        )
        return engine.filters(pod).answer(booted) is not Answer.NO

    def manifest(
        self, installation: Installation, kind: str, hostnames: list[str], form: str
    ) -> dict[str, Any]:
        only_new = {"key": HOSTNAME, "operator": "NotIn", "values": hostnames}
        if form == "karpenter":  # it ignores a pod that requires a hostname, but tries preferences
            spec = self._spec([term for term in self.terms if term["matchExpressions"]])
            preference = {"weight": 100, "preference": {"matchExpressions": [only_new]}}
            spec["affinity"]["nodeAffinity"][_PREFERRED] = [preference]
        else:
            terms = [{"matchExpressions": [*t["matchExpressions"], only_new]} for t in self.terms]
            spec = self._spec(terms)
        metadata = {
            "name": self.name(installation),
            "labels": {LABEL: installation.label},
            "annotations": {f"{LABEL}-for": self.pod.key, KIND: kind, _LEASE: installation.lease},
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    @cached_property
    def _as_pod(self) -> Pod:
        terms = self.terms if all(term["matchExpressions"] for term in self.terms) else []
        manifest = {"metadata": {"name": NEW}, "spec": self._spec(terms)}
        return replace(decode_pod(msgspec.json.encode(manifest)), namespace=self.pod.namespace)

    def _spec(self, terms: Terms) -> dict[str, Any]:
        # Devices and huge pages must have a limit that equals the request.
        limits = {k: v for k, v in self.requests.items() if "/" in k or k.startswith("hugepages-")}
        container = {
            "name": "placeholder",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"requests": self.requests, "limits": limits},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        # Autoscalers add no node below some priority. The system's classes are often under quota.
        priority_class = self.pod.priority_class_name
        return {
            "priorityClassName": "" if priority_class.startswith("system-") else priority_class,
            "schedulerName": self.pod.scheduler_name,
            "schedulingGates": [{"name": LABEL}],  # the API server then refuses to bind it
            "nodeSelector": self.pod.spec.node_selector,
            "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}} if terms else {}},
            "tolerations": msgspec.to_builtins(self.pod.tolerations),
            "containers": [container],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
        }


def is_passing(taint: Taint) -> bool:
    return taint.key.endswith("not-ready") or any(mark in taint.key for mark in _PASSING_TAINTS)


def known_hostnames(placeholder: Pod) -> set[str]:
    """Those of the nodes that existed when it was created."""
    preferred = (placeholder.spec.affinity.get("nodeAffinity") or {}).get(_PREFERRED) or ()
    terms = [each["preference"] for each in preferred] or required_terms(placeholder)
    last = terms[0].get("matchExpressions", ())[-1:] if terms else ()
    return {value for expression in last for value in expression.get("values", ())}


def _is_satisfiable(expressions: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a new node could have one of the values of each label that must be among some."""

    def allows(key: str, value: str) -> bool:
        on_key = (each for each in expressions if each["key"] == key)
        return key != HOSTNAME and all(matches_expression(each, {key: value}) for each in on_key)

    return all(
        any(allows(each["key"], value) for value in each["values"])
        for each in expressions
        if each.get("operator") == "In"
    )
