"""Runs the feeds of the rules in force."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec

from extender._engine.host import PluginHost
from extender._engine.rule import Rule
from extender._framework.feeds import Feed, FeedStatus, PolledFeed, WatchFeed
from extender._framework.plugin import Objects
from extender._informer.informer import Informer
from extender._informer.registration import reraise_if_cancelled
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.resource import Resource
from extender._model.duration import format_duration
from extender._model.wire import decode_identity
from extender._scheduling.gate import Check
from extender._telemetry.logs import LogThrottle, describe, log


class RuleFeed(NamedTuple):
    rule: Rule
    name: str
    feed: Feed

    @property
    def check(self) -> Check:
        return Check(f"feed {self.rule.name}/{self.name}", self.feed._status().not_ready_reason)


def feeds_of(rules: Sequence[Rule]) -> Iterator[RuleFeed]:
    return (RuleFeed(rule, *each) for rule in rules for each in rule.host.feeds.items())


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
            except BaseException as error:
                reraise_if_cancelled()
                self.error = describe(error)
                if self._failures.should_log(self._name, type(error).__name__):
                    log.warning("Failed to poll feed", feed=self._name, err=self.error)
            # A long interval must not keep pods waiting after a passing failure.
            await asyncio.sleep(min(self._feed._every, 5) if self.error else self._feed._every)

    async def _poll(self) -> None:
        async with asyncio.timeout(self._feed._max_age):
            self._feed._set(await self._feed._fetch())
        if self.error or self._succeeded is None:
            log.info("Polled feed", feed=self._name)
        self._succeeded, self.error = time.monotonic(), ""


@dataclass
class _Running:
    runner: Informer[Any] | _Poller
    task: asyncio.Task[None]
    if_allowed: bool
    _was_current: bool = False

    def status(self) -> FeedStatus:
        if self.task.done():
            cause = "it was stopped" if self.task.cancelled() else repr(self.task.exception())
            return FeedStatus(f"its task has ended: {cause}", failed=True)
        runner = self.runner
        is_denied = isinstance(runner, Informer) and runner.error and runner.error_status == 403
        if self.if_allowed and is_denied:
            self._was_current = True
            return FeedStatus(denied=runner.error)
        reason = self.runner.not_ready_reason()
        self._was_current |= reason is None
        syncing = isinstance(self.runner, Informer) and not self._was_current
        return FeedStatus(reason, bool(reason and self.runner.error), syncing=syncing)


class FeedRunner:
    def __init__(self, client: KubeClient, objects: Objects, max_staleness: float) -> None:
        self._client, self._objects, self._max_staleness = client, objects, max_staleness
        self._running: dict[PluginHost, list[_Running]] = {}

    @property
    def informers(self) -> list[Informer[Any]]:
        runners = (each.runner for feeds in self._running.values() for each in feeds)
        return [runner for runner in runners if isinstance(runner, Informer)]

    def follow(self, rules: Sequence[Rule]) -> None:
        """Start the feeds of the plugins that are new, and stop those of the ones that are gone."""
        hosts = [rule.host for rule in rules]
        for host in self._running.keys() - hosts:
            for each in self._running.pop(host):
                each.task.cancel()
        for host in hosts:
            if host not in self._running:
                host.handle.objects = self._objects
                feeds = host.feeds.items()
                self._running[host] = [self._start(f"{host.name}/{n}", feed) for n, feed in feeds]

    def _start(self, name: str, feed: Feed) -> _Running:
        runner: Informer[Any] | _Poller
        if isinstance(feed, WatchFeed):
            runner = self._informer(name, feed)
        else:
            assert isinstance(feed, PolledFeed)
            runner = _Poller(name, feed)
        if_allowed = isinstance(feed, WatchFeed) and feed._if_allowed
        running = _Running(runner, asyncio.create_task(runner.run()), if_allowed)
        running.task.add_done_callback(partial(_report_end, name))
        feed._attach(running.status)
        return running

    def _informer(self, name: str, feed: WatchFeed[Any]) -> Informer[_Watched]:
        async def deliver(old: _Watched | None, new: _Watched | None) -> None:
            key = next(each.key for each in (new, old) if each is not None)
            try:
                await feed._set(key, None if new is None else new.value)
            except SystemExit as error:
                raise RuntimeError("on_change tried to end the process") from error

        resource = Resource(feed._api_version, feed._plural)
        decode = partial(_decode, feed)
        source = ApiSource(
            self._client,
            resource,
            decode,
            namespace=feed._namespace,
            field_selector=feed._field_selector,
            label_selector=feed._label_selector,
        )
        informer = Informer(name, source, self._max_staleness)
        informer.add_handler("plugin", deliver)
        return informer


def _report_end(name: str, task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        log.error("Feed stopped", feed=name, exc_info=task.exception())


def _decode(feed: WatchFeed[Any], data: msgspec.Raw) -> _Watched:
    meta = decode_identity(data)
    return _Watched(meta.key, meta.uid, meta.resource_version, feed._decode(data))
