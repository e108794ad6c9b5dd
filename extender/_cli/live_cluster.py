"""Loads a cluster under a policy, once. It only lists and watches: no writer is ever started."""

import asyncio
import time
from pathlib import Path
from typing import NamedTuple

import click

from extender._clock import SYSTEM_CLOCK
from extender._engine.engine import Engine
from extender._framework.feeds import Feed
from extender._framework.policy import Policy
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient, connect
from extender._kube.credentials import CredentialsError
from extender._kube.errors import ApiError
from extender._kube.resource import VOLUME_CLAIMS, VOLUMES
from extender._model.claims import Volume, decode_volume, decode_volume_claim
from extender._model.spec import FIELDS
from extender._scheduling.feed_runner import FeedRunner, feeds_of
from extender._scheduling.objects import ReadableObjects
from extender._scheduling.view import ClusterView

_MAX_STALENESS = 3600  # one list is enough, so a user who may not watch is served too


class LiveCluster(NamedTuple):
    engine: Engine
    volumes: dict[str, Volume]  # by the key of their claim
    volumes_error: str | None


async def load_cluster(policy: Policy, kubeconfig: Path | None, timeout: float) -> LiveCluster:
    """The result is a still picture, with a stopped clock."""
    stopped_at: float | None = None
    engine = Engine(lambda: stopped_at or time.time())
    engine.apply(policy)
    deadline = time.monotonic() + timeout
    try:
        async with connect(kubeconfig) as client:
            view = ClusterView(client, engine.cache, lambda pod: FIELDS, _MAX_STALENESS)
            feeds = FeedRunner(client, ReadableObjects(client), _MAX_STALENESS)
            feeds.follow(engine.rules)
            viewing = asyncio.create_task(view.run())
            try:
                if not await SYSTEM_CLOCK.until(
                    lambda: not _awaited(view, engine, client.host), timeout
                ):
                    awaited = ", ".join(_awaited(view, engine, client.host))
                    raise click.ClickException(
                        f"{client.host}: still waiting for {awaited} after {timeout:g}s;"
                        " raise --timeout"
                    )
                for each in feeds_of(engine.rules):
                    _freeze(each.feed)
            finally:
                viewing.cancel()
                feeds.follow([])
                await asyncio.wait([viewing])
            volumes, volumes_error = await _volumes(client, engine, deadline - time.monotonic())
    except CredentialsError as error:
        raise click.ClickException(str(error)) from error
    stopped_at = time.time()
    return LiveCluster(engine, volumes, volumes_error)


async def _volumes(
    client: KubeClient, engine: Engine, timeout: float
) -> tuple[dict[str, Volume], str | None]:
    """The rest of the report needs no right to them, so an error is only passed on."""
    if not any(pod.spec.claims for pod in engine.cache.placed.values() if not pod.decode_error):
        return {}, None
    try:
        async with asyncio.timeout(timeout):
            pages = ApiSource(client, VOLUME_CLAIMS, decode_volume_claim).list()
            claims = {each.key: each.volume async for page in pages for each in page.items}
            listed = ApiSource(client, VOLUMES, decode_volume).list()
            volumes = {each.key: each async for page in listed for each in page.items}
    except ApiError as error:
        return {}, " ".join(str(error).split())
    except TimeoutError:
        return {}, "they were not listed in time; raise --timeout"
    return {key: volumes[name] for key, name in claims.items() if name in volumes}, None


def _freeze(feed: Feed) -> None:
    """Keep its status as it is now. Once stopped, it would count as failed."""
    status = feed._status()
    feed._attach(lambda: status)


def _awaited(view: ClusterView, engine: Engine, host: str) -> list[str]:
    """What is still loading. Where a server would retry, this gives up."""
    for informer in view.informers:
        if informer.error and informer.not_ready_reason():
            raise click.ClickException(f"{host}: {' '.join(informer.error.split())}")
    awaited = [check.name for check in view.checks() if check.not_ready_reason]
    for each in feeds_of(engine.rules):
        reason, failed, *_ = each.feed._status()
        if reason and not failed:
            awaited.append(each.check.name)
        elif reason and each.feed.required:
            raise click.ClickException(f"{each.check.name}: {' '.join(reason.split())}")
    return awaited
