"""kube-scheduler's extender protocol: its requests decoded, and our replies encoded."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw
from numpy.typing import NDArray

from extender._engine.engine import Filtered
from extender._model.pod import Pod, decode_pod
from extender._model.quantity import SATURATED
from extender._model.wire import DECODE_ERRORS, Identity, decode_identity
from extender._scheduling.binding.binder import Binding

MAX_BODY = 128 * 2**20  # 5,000 whole nodes of 26 KiB each
_MAX_POD = 4 * 2**20  # the API server accepts 3 MiB

T = TypeVar("T")
_Name = Annotated[str, Meta(pattern=r"^[^/%.][^/%]*$", max_length=253)]
_NULL = Raw(b"null")


class MalformedRequestError(Exception):
    pass


class _Message(msgspec.Struct, rename="pascal", gc=False):
    pass


class _NodeList(msgspec.Struct):
    items: list[Raw] | None = None


class _ExtenderArgs(_Message):
    pod: Raw = _NULL
    nodes: _NodeList | None = None
    node_names: list[str] | None = None


class _FilterResult(_Message, omit_defaults=True):
    nodes: dict[str, Sequence[Raw]] | None = None
    node_names: Sequence[str] | None = None
    failed_nodes: dict[str, str] | None = None
    failed_and_unresolvable_nodes: dict[str, str] | None = None
    error: str | None = None


class _HostPriority(_Message):
    host: str
    score: int


class _BindingArgs(_Message):
    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    uid: Annotated[str, Meta(min_length=1)] = msgspec.field(name="PodUID")


class _MetaPod(_Message):
    uid: str = msgspec.field(name="UID")


class MetaVictims(_Message):
    pods: list[_MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _WholePod(msgspec.Struct):
    metadata: Identity


class _Victims(_Message):
    pods: list[_WholePod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _PreemptionArgs(_Message):
    pod: Raw = _NULL
    node_name_to_victims: dict[str, _Victims | None] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims | None] | None = None


class Candidates(NamedTuple):
    pod: Pod
    names: list[str]
    whole_nodes: list[Raw] | None  # sent, and expected back, without nodeCacheCapable


def decode_candidates(body: bytes) -> Candidates:
    args = _decode("request", lambda: msgspec.json.decode(body, type=_ExtenderArgs))
    pod = _decode_pod(args.pod)
    if args.node_names is not None:
        return Candidates(pod, args.node_names, None)
    if args.nodes is None:
        raise MalformedRequestError("the request has neither NodeNames nor Nodes")
    nodes = args.nodes.items or []
    return Candidates(pod, _decode("node", lambda: [decode_identity(n).name for n in nodes]), nodes)


def decode_binding(body: bytes) -> Binding:
    args = _decode("request", lambda: msgspec.json.decode(body, type=_BindingArgs))
    return Binding(args.pod_namespace, args.pod_name, args.uid, args.node)


def decode_preemption(body: bytes) -> tuple[Pod, dict[str, MetaVictims]]:
    args = _decode("request", lambda: msgspec.json.decode(body, type=_PreemptionArgs))
    victims = {}
    for node, meta in (args.node_name_to_meta_victims or {}).items():
        victims[node] = MetaVictims(meta.pods or [], meta.violations) if meta else MetaVictims([])
    for node, whole in (args.node_name_to_victims or {}).items():
        pods = [_MetaPod(pod.metadata.uid) for pod in (whole and whole.pods) or ()]
        victims[node] = MetaVictims(pods, whole.violations if whole else 0)
    return _decode_pod(args.pod), victims


def encode_filtered(candidates: Candidates, filtered: Filtered) -> bytes:
    result = _FilterResult(
        failed_nodes=filtered.failed_nodes(candidates.names),
        failed_and_unresolvable_nodes=filtered.unresolvable_nodes(candidates.names),
        error="",
    )
    if candidates.whole_nodes is None:
        result.node_names = filtered.select(candidates.names)
    else:
        result.nodes = {"items": filtered.select(candidates.whole_nodes)}
    return msgspec.json.encode(result)


def encode_priorities(names: list[str], scores: NDArray[np.int32]) -> bytes:
    """A host that is left out gets 0, and kube-scheduler is spared decoding it."""
    scored = scores.nonzero()[0]
    hosts = map(names.__getitem__, scored.tolist())
    return msgspec.json.encode(list(map(_HostPriority, hosts, scores[scored].tolist())))


def encode_preemption(victims: dict[str, MetaVictims]) -> bytes:
    return msgspec.json.encode({"NodeNameToMetaVictims": victims})


def encode_error(error: str) -> bytes:
    return msgspec.json.encode({"Error": error})


def _decode_pod(data: Raw) -> Pod:
    if data == _NULL:
        raise MalformedRequestError("the request has no Pod")
    if len(data) > _MAX_POD:
        raise MalformedRequestError(f"the Pod is larger than {_MAX_POD // 2**20} MiB")
    pod = _decode("Pod", lambda: decode_pod(data))
    for resource, amount in pod.limits_or_requests.items():
        if amount >= SATURATED:
            raise MalformedRequestError(f"the Pod's quantity of {resource} is too large")
    return pod


def _decode(subject: str, decode: Callable[[], T]) -> T:
    try:
        return decode()
    except DECODE_ERRORS as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise MalformedRequestError(f"cannot decode the {subject}: {cause}") from error
