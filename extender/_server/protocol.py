"""kube-scheduler's extender protocol: its requests decoded, and our replies encoded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Raw
from msgspec.json import Decoder

from extender._engine.engine import Filtered, Priorities
from extender._model.pod import Pod, decode_candidate
from extender._model.quantity import SATURATED
from extender._model.wire import DECODE_ERRORS, Identity
from extender._scheduling.binding.binder import Binding
from extender._scheduling.room.preemption import Victims

MAX_BODY = 128 * 2**20  # 5,000 whole nodes of 26 KiB each
_MAX_POD = 4 * 2**20  # the API server accepts 3 MiB
_MAX_NODES = 150_000  # more than any cluster has
_MAX_VICTIM_FIELDS = 500_000

T = TypeVar("T")
_Name = Annotated[str, Meta(pattern=r"^[^/%.][^/%]*$", max_length=253)]
_NULL = Raw(b"null")


class MalformedRequestError(Exception):
    status = 400


class TooManyNodesError(MalformedRequestError):
    status = 413


class _Message(msgspec.Struct, rename="pascal", gc=False):
    pass


class _Identified(msgspec.Struct):
    metadata: Identity


class _NodeList(msgspec.Struct, Generic[T]):
    items: list[T] | None = None


class _ExtenderArgs(_Message):
    pod: Raw = _NULL
    nodes: Raw = _NULL
    node_names: Raw = _NULL


class _FilterResult(_Message, omit_defaults=True):
    nodes: dict[str, Sequence[Raw]] | None = None
    node_names: Sequence[str] | Raw | None = None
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


class _MetaVictims(_Message):
    pods: list[_MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _Victims(_Message):
    pods: list[_Identified] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _PreemptionArgs(_Message):
    pod: Raw = _NULL
    node_name_to_victims: Raw = _NULL
    node_name_to_meta_victims: Raw = _NULL


_decode_args = Decoder(_ExtenderArgs).decode
_decode_names = Decoder(tuple[str, ...]).decode
_decode_identities = Decoder(_NodeList[_Identified]).decode
_decode_whole_nodes = Decoder(_NodeList[Raw]).decode
_decode_binding = Decoder(_BindingArgs).decode
_decode_preemption = Decoder(_PreemptionArgs).decode
_decode_meta_victims = Decoder(dict[str, _MetaVictims | None]).decode
_decode_victims = Decoder(dict[str, _Victims | None]).decode


class Candidates(NamedTuple):
    pod: Pod
    names: Sequence[str]
    sent: _ExtenderArgs


def decode_candidates(body: bytes, last: Candidates | None = None) -> Candidates:
    """Prioritize repeats its filter's pod, which is then taken from `last`."""
    args = _decode("request", body, _decode_args)
    pod = last.pod if last and last.sent.pod == args.pod else _decode_pod(args.pod)
    if args.node_names != _NULL:
        _limit(args.node_names, b",", _MAX_NODES - 1)
        return Candidates(pod, _decode("NodeNames", args.node_names, _decode_names), args)
    if args.nodes == _NULL:
        raise MalformedRequestError("the request has neither NodeNames nor Nodes")
    _limit(args.nodes, b'"metadata"', _MAX_NODES)
    nodes = _decode("node", args.nodes, _decode_identities).items or []
    return Candidates(pod, tuple(node.metadata.name for node in nodes), args)


def decode_binding(body: bytes) -> Binding:
    args = _decode("request", body, _decode_binding)
    return Binding(args.pod_namespace, args.pod_name, args.uid, args.node)


def decode_preemption(body: bytes) -> tuple[Pod, dict[str, Victims]]:
    args = _decode("request", body, _decode_preemption)
    victims = {}
    if (by_uid := args.node_name_to_meta_victims) != _NULL:
        _limit(by_uid, b",", _MAX_VICTIM_FIELDS)
        for node, meta in _decode("NodeNameToMetaVictims", by_uid, _decode_meta_victims).items():
            meta = meta or _MetaVictims()
            victims[node] = Victims([pod.uid for pod in meta.pods or ()], meta.violations)
    if (in_full := args.node_name_to_victims) != _NULL:
        for mark in b'"metadata"', b'"Pods"', b"null":
            _limit(in_full, mark, _MAX_VICTIM_FIELDS)
        for node, whole in _decode("NodeNameToVictims", in_full, _decode_victims).items():
            whole = whole or _Victims()
            victims[node] = Victims([p.metadata.uid for p in whole.pods or ()], whole.violations)
    return _decode_pod(args.pod), victims


def encode_filtered(candidates: Candidates, filtered: Filtered) -> bytes:
    failed: dict[str, str] = {}
    unresolvable: dict[str, str] = {}
    for refusal, names in filtered.refused.items():
        (failed if refusal.rule else unresolvable).update(dict.fromkeys(names, str(refusal)))
    unresolvable |= {name: failed[name] for name in filtered.unresolvable if name in failed}
    result = _FilterResult(
        failed_nodes=failed, failed_and_unresolvable_nodes=unresolvable, error=""
    )
    _, offered, sent = candidates
    if sent.node_names != _NULL:
        all_passed = filtered.feasible is offered
        result.node_names = sent.node_names if all_passed else filtered.feasible
    else:  # without nodeCacheCapable, whole nodes are sent and expected back
        by_name = dict(zip(offered, _decode_whole_nodes(sent.nodes).items or [], strict=True))
        result.nodes = {"items": [by_name[name] for name in filtered.feasible]}
    return msgspec.json.encode(result)


def encode_priorities(priorities: Priorities) -> bytes:
    return msgspec.json.encode(list(map(_HostPriority, *priorities)))


def encode_preemption(victims: Mapping[str, Victims]) -> bytes:
    by_node = {
        node: _MetaVictims(list(map(_MetaPod, each.uids)), each.budget_violations)
        for node, each in victims.items()
    }
    return msgspec.json.encode({"NodeNameToMetaVictims": by_node})


def encode_error(error: str) -> bytes:
    return msgspec.json.encode({"Error": error})


def _decode_pod(data: Raw) -> Pod:
    if data == _NULL:
        raise MalformedRequestError("the request has no Pod")
    if len(data) > _MAX_POD:
        raise MalformedRequestError(f"the Pod is larger than {_MAX_POD // 2**20} MiB")
    pod = _decode("Pod", data, decode_candidate)
    for resource, amount in pod.limits_or_requests.items():
        if amount >= SATURATED:
            raise MalformedRequestError(f"the Pod's quantity of {resource} is too large")
    return pod


def _limit(data: Raw, mark: bytes, most: int) -> None:
    """Counts in the bytes, since decoded they would take thirty times the memory."""
    if len(data) > most * len(mark) and bytes(data).count(mark) > most:
        raise TooManyNodesError(f"the request has more nodes than any cluster: over {_MAX_NODES:,}")


def _decode(subject: str, data: bytes | Raw, decode: Callable[[bytes | Raw], T]) -> T:
    try:
        return decode(data)
    except DECODE_ERRORS as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise MalformedRequestError(f"cannot decode the {subject}: {cause}") from error
