"""Loads a cluster under a policy, once. It only lists and watches: no writer is ever started."""

import asyncio
import time
from pathlib import Path

import click

from extender._cache.cluster import ClusterCache
from extender._clock import SYSTEM_CLOCK
from extender._engine.engine import Engine
from extender._framework.policy import Policy
from extender._kube.client import connect
from extender._kube.credentials import CredentialsError
from extender._kube.events import EventRecorder
from extender._scheduling.feed_runner import FeedRunner
from extender._scheduling.view import ClusterView

_MAX_STALENESS = 3600  # one list is enough, so a user who may not watch is served too


async def load_cluster(policy: Policy, kubeconfig: Path | None, timeout: float) -> Engine:
    """The result is a still picture, with a stopped clock."""
    stopped_at: float | None = None
    cache = ClusterCache(EventRecorder())
    engine = Engine(cache, lambda: stopped_at or time.time())
    engine.apply(policy)
    try:
        async with connect(kubeconfig) as client:
            view = ClusterView(client, cache, _MAX_STALENESS)
            feeds = FeedRunner(client, _MAX_STALENESS)
            feeds.follow(engine.rules)
            viewing = asyncio.create_task(view.run())
            try:
                if not await SYSTEM_CLOCK.until(
                    lambda: not _awaited(view, feeds, engine, client.host), timeout
                ):
                    awaited = ", ".join(_awaited(view, feeds, engine, client.host))
                    raise click.ClickException(
                        f"{client.host}: still waiting for {awaited} after {timeout:g}s;"
                        " raise --timeout"
                    )
            finally:
                viewing.cancel()
                feeds.follow([])
                await asyncio.wait([viewing])
    except CredentialsError as error:
        raise click.ClickException(str(error)) from error
    stopped_at = time.time()
    return engine


def _awaited(view: ClusterView, feeds: FeedRunner, engine: Engine, host: str) -> list[str]:
    """What is still loading. Where a server would retry, this gives up."""
    for informer in view.informers:
        if informer.error and informer.not_ready_reason() == informer.error:
            raise click.ClickException(f"{host}: {' '.join(informer.error.split())}")
    awaited = [check.name for check in view.checks() if check.not_ready_reason]
    for rule in engine.rules:
        for name, feed in rule.feeds.items():
            if (state := feed._not_ready_reason()) is None:
                continue
            if state != feeds.error(feed):
                awaited.append(f"feed {rule.name}/{name}")
            elif feed.required:
                raise click.ClickException(f"feed {rule.name}/{name}: {' '.join(state.split())}")
    return awaited
