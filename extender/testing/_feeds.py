"""Drives feeds by hand, in the place of the informers and pollers."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from extender._engine.rule import Rule
from extender._framework.feeds import Feed, FeedStatus, PolledFeed, WatchFeed
from extender._framework.plugin import Objects
from extender._manifests import Manifest
from extender.testing._store import Store, key_of

_UNPOLLED = "it has no value; call set_feed() or poll()"
_TERM = re.compile(r"(!)?([\w./-]+)(?:(!=|==?)([\w.-]*))?")
_IRREGULAR_PLURALS = {"Endpoints": "endpoints", "NodeMetrics": "nodes", "PodMetrics": "pods"}


class GateClosedError(Exception):
    """A required feed is not current, so a running extender would keep its rule's pods waiting."""


class _StoredObjects(Objects):
    def __init__(self, store: Store) -> None:
        self._store = store

    async def list(self, api_version: str, plural: str) -> list[Manifest]:
        return [each for each in self._store.objects.values() if _is_a(each, api_version, plural)]

    async def get(
        self, api_version: str, plural: str, namespace: str, name: str
    ) -> Manifest | None:
        listed = await self.list(api_version, plural)
        return next((each for each in listed if key_of(each)[1:] == (namespace, name)), None)


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rules: Sequence[Rule] = ()

    def follow(self, rules: Sequence[Rule]) -> None:
        known, self._rules = [rule.host for rule in self._rules], rules
        for host in (rule.host for rule in rules if rule.host not in known):
            host.handle.objects = _StoredObjects(self._store)
            for feed in host.feeds.values():
                set_not_ready(feed, _UNPOLLED if isinstance(feed, PolledFeed) else None)
                for manifest in self._store.objects.values():
                    _deliver(feed, manifest, deleted=False)

    def deliver(self, manifest: Manifest, *, deleted: bool) -> None:
        for feed in self._all():
            _deliver(feed, manifest, deleted)

    def poll(self) -> None:
        for feed in self._all():
            if isinstance(feed, PolledFeed):
                set_value(feed, asyncio.run(_fetch(feed)))

    def check_gate(self) -> None:
        for rule in self._rules:
            for name, feed in rule.host.feeds.items():
                if (
                    feed.required
                    and rule.mode != "audit"
                    and (reason := feed._status().not_ready_reason)
                ):
                    raise GateClosedError(f"waiting for feed {rule.name}/{name}: {reason}")

    def _all(self) -> Iterator[Feed]:
        return (feed for rule in self._rules for feed in rule.host.feeds.values())


def set_not_ready(feed: Feed, reason: str | None) -> None:
    feed._attach(lambda: FeedStatus(reason))


def set_value(feed: PolledFeed[Any], value: object) -> None:
    feed._set(value)
    set_not_ready(feed, None)


async def _fetch(feed: PolledFeed[Any]) -> object:
    return await feed._fetch()


def _deliver(feed: Feed, manifest: Manifest, deleted: bool) -> None:
    if isinstance(feed, WatchFeed) and _is_a(manifest, feed._api_version, feed._plural):
        _, namespace, name = key_of(manifest)
        key = f"{namespace}/{name}" if namespace else name
        if not deleted and feed._namespace in ("", namespace) and _is_selected(feed, manifest):
            asyncio.run(feed._set(key, feed._decode(msgspec.json.encode(manifest))))
        elif key in feed:
            asyncio.run(feed._set(key, None))


def _is_selected(feed: WatchFeed[Any], manifest: Manifest) -> bool:
    def field(path: str) -> object:
        found: Any = manifest
        for key in path.split("."):
            found = (found or {}).get(key)
        return found or ""

    label = (manifest["metadata"].get("labels") or {}).get
    return _selects(feed._field_selector, field) and _selects(feed._label_selector, label)


def _selects(selector: str, value_of: Callable[[str], object]) -> bool:
    for term in filter(None, selector.split(",")):
        if (parts := _TERM.fullmatch(term.strip())) is None:
            raise NotImplementedError(f"extender.testing selects by =, != and existence: {term}")
        absent, key, operator, value = parts.groups()
        found = value_of(key) == value if operator else value_of(key) is not None
        if found == bool(absent or operator == "!="):
            return False
    return True


def _is_a(manifest: Manifest, api_version: str, plural: str) -> bool:
    """There is no discovery to ask, so a kind's plural is taken to be the English one."""
    kind = manifest["kind"].lower()
    plurals = _IRREGULAR_PLURALS.get(manifest["kind"]), f"{kind}s", f"{kind}es", f"{kind[:-1]}ies"
    return manifest.get("apiVersion") == api_version and plural in plurals
