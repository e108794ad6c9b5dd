"""Reads nodes' load from metrics.k8s.io or from Prometheus.

What is odd in an answer is left out and named in `Reading.problems`. The rest is still used.
"""

import asyncio
import math
import re
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta

from extender import Args, parse_quantity

Resource = Literal["cpu", "memory"]

# 1 - rate(idle) dips a little below 0 on an idle node. Beyond these, a value measures nothing.
_LOWEST, _HIGHEST = -0.1, 1e6

_BASE_URL = re.compile(r"https?://[^/?#\s]+(/[^?#\s]*)?")
_PERCENTAGE = re.compile(r"\*\s*100\b|\b100\s*[-*]")


class Sample(NamedTuple):
    time: float
    usage: float  # millicores or bytes; or, if `relative`, a fraction of the node
    relative: bool


Samples = dict[tuple[str, str], Sample]  # by node and resource


class Reading(NamedTuple):
    samples: Samples
    problems: set[str]  # in constant words, so that a lasting one is logged once


class Prometheus(Args):
    url: Annotated[str, Meta(pattern="^https?://")]
    queries: Annotated[dict[Resource, str], Meta(min_length=1)]
    node_label: str = "node"
    timestamp_query: str | None = None

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        is_a_page = re.search(r"/(api/v1(/query\w*)?|graph)/?$", self.url)
        if is_a_page or not _BASE_URL.fullmatch(self.url):
            yield "url", "give the server's address, to which /api/v1/query is added"
        if not re.fullmatch(r"[^\s{}=]+", self.node_label):
            yield "nodeLabel", "give the name of the one label that holds the node's name"
        queries = {f"queries.{name}": query for name, query in self.queries.items()}
        for field, query in {**queries, "timestampQuery": self.timestamp_query}.items():
            if query is None:
                continue
            if not query.strip():
                yield field, "it is empty"
            elif "$__" in query:
                yield field, "it has a variable that only Grafana fills in"
            elif _PERCENTAGE.search(query) and not re.search(r"/\s*100\b|0\.01\b", query):
                yield field, "it gives a percentage, and must give a fraction from 0 to 1"


class _Point(NamedTuple):
    value: float
    time: float


class _NodeMetrics(msgspec.Struct):
    metadata: dict[str, Any]
    timestamp: Annotated[datetime, Meta(tz=True)]
    usage: dict[str, Any]


class _Series(msgspec.Struct):
    value: tuple[float, float]
    metric: dict[str, str] = {}


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""


def from_node_metrics(items: list[dict[str, Any]]) -> Reading:
    reading = Reading({}, set())
    for item in items:
        for resource, scale in ("cpu", 1000), ("memory", 1):
            try:
                metrics = msgspec.convert(item, _NodeMetrics)
                if (usage := float(parse_quantity(metrics.usage[resource]) * scale)) < 0:
                    raise ValueError("negative usage")
                sample = Sample(metrics.timestamp.timestamp(), usage, relative=False)
                reading.samples[str(metrics.metadata["name"]), resource] = sample
            except (msgspec.ValidationError, KeyError, ValueError):
                reading.problems.add(f"a NodeMetrics has no readable {resource} usage and time")
    return reading


async def from_prometheus(source: Prometheus, max_age: float) -> Reading:
    """A result bears the time of the query, however old the data that it was computed from.

    So Prometheus is told to leave old data out, and `timestamp_query` can supply the true times.
    """
    reading = Reading({}, set())
    timestamps = source.timestamp_query
    # A query that hangs must leave time for another poll before the last samples age out.
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(max_age / 4)) as session:
        ask = partial(_points, session, source, max_age, reading.problems)
        # First, so that a scrape in between makes a sample seem older and not newer.
        measured = await ask("timestamp", timestamps) if timestamps else None
        results = await asyncio.gather(*[ask(*each) for each in source.queries.items()])
    for resource, points in zip(source.queries, results, strict=True):
        for node, (usage, time) in points.items():
            if not _LOWEST <= usage <= _HIGHEST:
                reading.problems.add(f"the {resource} query gives a value that is no fraction")
            elif measured is None or node in measured:
                time = time if measured is None else measured[node].value
                reading.samples[node, resource] = Sample(time, max(usage, 0), relative=True)
    return reading


async def _points(
    session: aiohttp.ClientSession,
    source: Prometheus,
    max_age: float,
    problems: set[str],
    name: str,
    query: str,
) -> dict[str, _Point]:
    """Each node's highest value."""
    try:
        result = await _query(session, source.url, max_age, name, query)
    except TimeoutError:
        problems.add(f"Prometheus did not answer the {name} query in time")
        return {}
    except (aiohttp.ClientError, msgspec.DecodeError, ValueError) as error:
        problems.add(str(error))
        return {}
    if not result:  # as for a misspelt or renamed metric
        problems.add(f"the {name} query gives no series")
    points: dict[str, _Point] = {}
    for each in result:
        try:
            series = msgspec.convert(each, _Series, strict=False)  # the value is a string
        except msgspec.ValidationError:
            problems.add(f"a series of the {name} query is not a number")
            continue
        time, value = series.value
        if not (node := series.metric.get(source.node_label)):
            problems.add(
                f"a series of the {name} query has no label {source.node_label!r};"
                " set nodeLabel to the one that names the node"
            )
        elif math.isfinite(value):
            points[node] = max(point := _Point(value, time), points.get(node, point))
    return points


async def _query(
    session: aiohttp.ClientSession, url: str, max_age: float, name: str, query: str
) -> list[Any]:
    form = {"query": query, "lookback_delta": f"{math.ceil(max_age)}s"}
    async with session.post(f"{url.rstrip('/')}/api/v1/query", data=form) as response:
        if response.content_type != "application/json":
            raise ValueError(f"Prometheus answered {response.status} {response.reason}")
        answer = msgspec.json.decode(await response.read(), type=_Answer)
    if answer.data is None:
        raise ValueError(f"Prometheus refused the {name} query: {answer.error or response.status}")
    if answer.data.result_type != "vector":
        raise ValueError(f"the {name} query gives a {answer.data.result_type}, not a vector")
    return msgspec.json.decode(answer.data.result, type=list[Any] | None) or []
