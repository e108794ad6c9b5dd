"""Loads a cluster under a policy, once. It only lists and watches: no writer is ever started."""

import asyncio
import time
from pathlib import Path

import click

from extender._cache.cluster import ClusterCache
from extender._framework.evaluator import Evaluator
from extender._framework.feed_runner import FeedRunner
from extender._framework.policy import Policy
from extender._kube.client import connect
from extender._kube.credentials import CredentialsError
from extender._kube.events import EventRecorder
from extender._scheduling.gate import until
from extender._scheduling.view import ClusterView

_MAX_STALENESS = 3600  # one list is enough, so a user who may not watch is served too


async def load_cluster(policy: Policy, kubeconfig: Path | None, timeout: float) -> Evaluator:
    """The result is a still picture, with a stopped clock."""
    stopped_at: float | None = None
    cache = ClusterCache(EventRecorder())
    evaluator = Evaluator(cache, lambda: stopped_at or time.time())
    evaluator.apply(policy)
    try:
        async with connect(kubeconfig) as client:
            view = ClusterView(client, cache, _MAX_STALENESS)
            feeds = FeedRunner(client, _MAX_STALENESS)
            feeds.follow(evaluator.rules)
            viewing = asyncio.create_task(view.run())
            try:
                if not await until(
                    lambda: not _awaited(view, feeds, evaluator, client.host), timeout
                ):
                    awaited = ", ".join(_awaited(view, feeds, evaluator, client.host))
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
    return evaluator


def _awaited(view: ClusterView, feeds: FeedRunner, evaluator: Evaluator, host: str) -> list[str]:
    """What is still loading. Where a server would retry, this gives up."""
    for informer in view.informers:
        if informer.error and informer.awaited() == informer.error:
            raise click.ClickException(f"{host}: {' '.join(informer.error.split())}")
    awaited = [check.name for check in view.checks() if check.awaited]
    for rule in evaluator.rules:
        for name, feed in rule.feeds.items():
            if (state := feed._awaited()) is None:
                continue
            if state != feeds.error(feed):
                awaited.append(f"feed {rule.name}/{name}")
            elif feed.required:
                raise click.ClickException(f"feed {rule.name}/{name}: {' '.join(state.split())}")
    return awaited
