"""Runs the feeds of the rules in force."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from extender._engine.rule import Rule
from extender._framework.feeds import Feed, PolledFeed, WatchFeed
from extender._informer.informer import Informer
from extender._informer.registration import reraise_if_cancelled
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.resource import Resource
from extender._model.duration import format_duration
from extender._model.wire import decode_identity
from extender._telemetry.logs import LogThrottle, describe, log


class _Watched(NamedTuple):
    key: str
    uid: str
    resource_version: str
    value: Any


class _Poller:
    def __init__(self, name: str, feed: PolledFeed[Any]) -> None:
        self._name, self._feed = name, feed
        self._succeeded: float | None = None
        self.error = ""
        self._failures = LogThrottle(interval=60)

    def not_ready_reason(self) -> str | None:
        if self._succeeded is None:
            return self.error or "polling for the first time"
        if (age := time.monotonic() - self._succeeded) > self._feed._max_age:
            return self.error or f"no result for {format_duration(age)}"
        return None

    async def run(self) -> None:
        while True:
            try:
                await self._poll()
            except (Exception, asyncio.CancelledError) as error:
                reraise_if_cancelled()
                self.error = describe(error)
                if self._failures.should_log(self._name, type(error).__name__):
                    log.warning("Failed to poll feed", feed=self._name, err=self.error)
            # A long interval must not keep the gate closed after a passing failure.
            await asyncio.sleep(min(self._feed._every, 5) if self.error else self._feed._every)

    async def _poll(self) -> None:
        async with asyncio.timeout(self._feed._max_age):
            self._feed._set(await self._feed._fetch())
        if self.error or self._succeeded is None:
            log.info("Polled feed", feed=self._name)
        self._succeeded, self.error = time.monotonic(), ""


class FeedRunner:
    def __init__(self, client: KubeClient, max_staleness: float) -> None:
        self._runners: dict[int, Informer[Any] | _Poller] = {}  # by id: a mapping has no hash
        self._client = client
        self._max_staleness = max_staleness
        self._tasks: dict[Rule, list[asyncio.Task[None]]] = {}

    @property
    def informers(self) -> list[Informer[Any]]:
        return [runner for runner in self._runners.values() if isinstance(runner, Informer)]

    def error(self, feed: Feed) -> str:
        """Why its last attempt failed, or nothing if it did not."""
        return self._runners[id(feed)].error

    def follow(self, rules: Sequence[Rule]) -> None:
        """Start the feeds of the rules that are new, and stop those of the rules that are gone."""
        for rule in self._tasks.keys() - set(rules):
            for feed in rule.feeds.values():
                self._runners.pop(id(feed), None)
            for task in self._tasks.pop(rule):
                task.cancel()
        for rule in rules:
            if rule not in self._tasks:
                self._start(rule)

    def _start(self, rule: Rule) -> None:
        rule.host.plugin._handle.list_objects = self._list_objects
        self._tasks[rule] = []
        for attribute, feed in rule.feeds.items():
            name = f"{rule.name}/{attribute}"
            runner: Informer[Any] | _Poller
            if isinstance(feed, WatchFeed):
                runner = self._informer(name, feed)
            else:
                assert isinstance(feed, PolledFeed)
                runner = _Poller(name, feed)
            self._runners[id(feed)] = runner
            feed._not_ready_reason = runner.not_ready_reason
            self._tasks[rule].append(asyncio.create_task(runner.run()))

    def _informer(self, name: str, feed: WatchFeed[Any]) -> Informer[_Watched]:
        def deliver(old: _Watched | None, new: _Watched | None) -> Awaitable[None]:
            if new is not None:
                return feed._set(new.key, new.value)
            assert old is not None
            return feed._set(old.key, None)

        resource = Resource(feed._api_version, feed._plural)
        decode = partial(_decode, feed)
        source = ApiSource(self._client, resource, decode, namespace=feed._namespace)
        informer = Informer(name, source, self._max_staleness)
        informer.add_handler("plugin", deliver)
        return informer

    async def _list_objects(self, api_version: str, plural: str) -> list[dict[str, Any]]:
        listed = await self._client.list(Resource(api_version, plural), "", {})
        return list(msgspec.json.decode(listed).get("items") or ())


def _decode(feed: WatchFeed[Any], data: msgspec.Raw) -> _Watched:
    meta = decode_identity(data)
    return _Watched(meta.key, meta.uid, meta.resource_version, feed._decode(data))
