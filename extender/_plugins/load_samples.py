"""Reads nodes' load from metrics.k8s.io or from Prometheus."""

import math
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta

from extender import Args, parse_quantity

Resource = Literal["cpu", "memory"]


class Sample(NamedTuple):
    time: float
    usage: float  # millicores or bytes; or, if `relative`, a fraction of the node
    relative: bool


Samples = dict[tuple[str, str], Sample]  # by node and resource


class Prometheus(Args):
    url: Annotated[str, Meta(pattern="^https?://")]
    queries: Annotated[dict[Resource, str], Meta(min_length=1)]
    node_label: str = "node"
    timestamp_query: str | None = None


class _Point(NamedTuple):
    value: float
    time: float


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""


def from_node_metrics(items: list[dict[str, Any]]) -> Samples:
    return {
        (item["metadata"]["name"], resource): Sample(
            datetime.fromisoformat(item["timestamp"]).timestamp(),
            float(parse_quantity(item["usage"][resource]) * scale),
            relative=False,
        )
        for item in items
        for resource, scale in (("cpu", 1000), ("memory", 1))
        if resource in item["usage"]
    }


async def from_prometheus(source: Prometheus, max_age: float) -> Samples:
    """A result bears the time of the query, however old the data that it was computed from.

    So Prometheus is told to leave old data out, and `timestamp_query` can supply the true times.
    """
    timestamps = source.timestamp_query
    async with aiohttp.ClientSession() as session:
        ask = partial(_query, session, source, max_age)
        # First, so that a scrape in between makes a sample seem older and not newer.
        measured = await ask("timestamp", timestamps) if timestamps else None
        samples: Samples = {
            (node, resource): Sample(time, usage, relative=True)
            for resource, query in source.queries.items()
            for node, (usage, time) in (await ask(resource, query)).items()
        }
    if measured is None:
        return samples
    return {
        (node, resource): sample._replace(time=measured[node].value)
        for (node, resource), sample in samples.items()
        if node in measured
    }


async def _query(
    session: aiohttp.ClientSession, source: Prometheus, max_age: float, name: str, query: str
) -> dict[str, _Point]:
    """Each node's highest value."""
    form = {"query": query, "lookback_delta": f"{math.ceil(max_age)}s"}
    async with session.post(f"{source.url.rstrip('/')}/api/v1/query", data=form) as response:
        if response.content_type != "application/json":
            raise ValueError(f"Prometheus answered {response.status} {response.reason}")
        answer = msgspec.json.decode(await response.read(), type=_Answer)
    if answer.data is None:
        raise ValueError(f"Prometheus refused the {name} query: {answer.error or response.status}")
    if answer.data.result_type != "vector":
        raise ValueError(f"the {name} query gives a {answer.data.result_type}, not a vector")
    points: dict[str, _Point] = {}
    for series in msgspec.json.decode(answer.data.result, type=list[_Series]):
        if (node := series.metric.get(source.node_label)) is None:
            raise ValueError(
                f"the {name} query's result has no label {source.node_label!r};"
                " set nodeLabel to the one that names the node"
            )
        time, text = series.value
        if math.isfinite((point := _Point(float(text), time)).value):
            points[node] = max(point, points.get(node, point))
    return points
