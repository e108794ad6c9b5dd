"""Drives feeds by hand, in the place of the informers and pollers."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from extender._engine.rule import Rule
from extender._framework.feeds import Feed, PolledFeed, WatchFeed
from extender.testing._store import Manifest, Store, key_of

_UNPOLLED = "it has no value; call set_feed() or poll()"
_IRREGULAR_PLURALS = {"Endpoints": "endpoints", "NodeMetrics": "nodes", "PodMetrics": "pods"}


class GateClosedError(Exception):
    """A required feed is not current, so a running extender would not answer."""


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rules: Sequence[Rule] = ()

    def follow(self, rules: Sequence[Rule]) -> None:
        new, self._rules = [rule for rule in rules if rule not in self._rules], rules
        for rule in new:
            rule.host.plugin._handle.list_objects = self._list_objects
            for feed in rule.feeds.values():
                set_awaited(feed, _UNPOLLED if isinstance(feed, PolledFeed) else None)
                for manifest in self._store.objects.values():
                    _deliver(feed, manifest, deleted=False)

    def deliver(self, manifest: Manifest, *, deleted: bool = False) -> None:
        for _, feed in self._named():
            _deliver(feed, manifest, deleted)

    def poll(self) -> None:
        for _, feed in self._named():
            if isinstance(feed, PolledFeed):
                set_value(feed, asyncio.run(_fetch(feed)))

    def check_gate(self) -> None:
        for name, feed in self._named():
            if feed.required and (awaited := feed._not_ready_reason()):
                raise GateClosedError(f"waiting for feed {name}: {awaited}")

    def _named(self) -> Iterator[tuple[str, Feed]]:
        for rule in self._rules:
            yield from ((f"{rule.name}/{name}", feed) for name, feed in rule.feeds.items())

    async def _list_objects(self, api_version: str, plural: str) -> list[dict[str, Any]]:
        return [each for each in self._store.objects.values() if _is_a(each, api_version, plural)]


def set_awaited(feed: Feed, awaited: str | None) -> None:
    feed._not_ready_reason = lambda: awaited


def set_value(feed: PolledFeed[Any], value: object) -> None:
    feed._set(value)
    set_awaited(feed, None)


async def _fetch(feed: PolledFeed[Any]) -> object:
    return await feed._fetch()


def _deliver(feed: Feed, manifest: Manifest, deleted: bool) -> None:
    if isinstance(feed, WatchFeed) and _is_a(manifest, feed._api_version, feed._plural):
        _, namespace, name = key_of(manifest)
        if feed._namespace in ("", namespace):
            value = None if deleted else feed._decode(msgspec.json.encode(manifest))
            asyncio.run(feed._set(f"{namespace}/{name}" if namespace else name, value))


def _is_a(manifest: Manifest, api_version: str, plural: str) -> bool:
    """There is no discovery to ask, so a kind's plural is taken to be the English one."""
    kind = manifest["kind"].lower()
    plurals = _IRREGULAR_PLURALS.get(manifest["kind"]), f"{kind}s", f"{kind}es", f"{kind[:-1]}ies"
    return manifest.get("apiVersion") == api_version and plural in plurals
