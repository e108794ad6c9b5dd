"""Reads nodes' load from metrics.k8s.io or from Prometheus."""

import math
from datetime import datetime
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


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct):
    data: _Vector | None = None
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


async def from_prometheus(source: Prometheus) -> Samples:
    samples: Samples = {}
    async with aiohttp.ClientSession() as session:
        for resource, query in source.queries.items():
            url = f"{source.url.rstrip('/')}/api/v1/query"
            async with session.post(url, data={"query": query}) as response:
                if response.content_type != "application/json":
                    raise ValueError(f"Prometheus answered {response.status} {response.reason}")
                answer = msgspec.json.decode(await response.read(), type=_Answer)
            if answer.data is None:
                raise ValueError(f"Prometheus refused the {resource} query: {answer.error}")
            for series in answer.data.result:
                if source.node_label not in series.metric:
                    raise ValueError(
                        f"the {resource} query's result has no label {source.node_label!r};"
                        " set nodeLabel to the one that names the node"
                    )
                key, (time, value) = (series.metric[source.node_label], resource), series.value
                if math.isfinite(usage := float(value)):
                    highest = max(usage, samples[key].usage) if key in samples else usage
                    samples[key] = Sample(time, highest, relative=True)
    return samples
