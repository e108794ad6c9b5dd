import asyncio

import pytest

from extender._scheduling import lookahead as module
from extender._scheduling.lookahead import Lookahead


async def is_held(lookahead, uid="next"):
    """The filter that is held, or None if it went on at once."""
    filtering = asyncio.create_task(lookahead.wait(uid))
    await asyncio.sleep(0)
    return None if filtering.done() else filtering


def expecting(*, binder=True, tight=True):
    lookahead = Lookahead()
    if binder:
        lookahead.note_bind("earlier")
    if tight:
        lookahead.note_refusal()
    lookahead.expect_bind("previous")
    return lookahead


async def test_under_a_tight_cap_a_filter_waits_for_the_previous_pods_bind(monkeypatch):
    monkeypatch.setattr(module, "_WAIT", 3600)
    lookahead = expecting()
    filtering = await is_held(lookahead)
    lookahead.note_bind("another")
    await asyncio.sleep(0)
    assert not filtering.done()
    lookahead.note_bind("previous")
    await filtering


@pytest.mark.parametrize("state", [{"tight": False}, {"binder": False}])
async def test_nothing_waits_while_there_is_room_or_another_binds(state):
    assert not await is_held(expecting(**state))


async def test_a_pod_does_not_wait_for_its_own_bind():
    assert not await is_held(expecting(), "previous")


async def test_a_bind_that_never_comes_suspends_the_waiting(monkeypatch):
    monkeypatch.setattr(module, "_PAUSE", 3600)
    lookahead = expecting()
    await lookahead.wait("next")
    lookahead.expect_bind("next")
    assert not await is_held(lookahead, "third")
