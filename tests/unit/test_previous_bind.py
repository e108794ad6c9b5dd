import asyncio

import pytest

from extender._scheduling.binding import previous_bind as module
from extender._scheduling.binding.previous_bind import PreviousBindWait


async def is_held(previous_bind, uid="next"):
    """The filter that is held, or None if it went on at once."""
    filtering = asyncio.create_task(previous_bind.wait(uid))
    await asyncio.sleep(0)
    return None if filtering.done() else filtering


def expecting(*, binder=True, tight=True):
    previous_bind = PreviousBindWait()
    if binder:
        previous_bind.note_bind("earlier")
    if tight:
        previous_bind.note_refusal()
    previous_bind.expect_bind("previous")
    return previous_bind


async def test_under_a_tight_cap_a_filter_waits_for_the_previous_pods_bind(monkeypatch):
    monkeypatch.setattr(module, "_WAIT", 3600)
    previous_bind = expecting()
    filtering = await is_held(previous_bind)
    previous_bind.note_bind("another")
    await asyncio.sleep(0)
    assert not filtering.done()
    previous_bind.note_bind("previous")
    await filtering


@pytest.mark.parametrize("state", [{"tight": False}, {"binder": False}])
async def test_nothing_waits_while_there_is_room_or_another_binds(state):
    assert not await is_held(expecting(**state))


async def test_a_pod_does_not_wait_for_its_own_bind():
    assert not await is_held(expecting(), "previous")


async def test_a_bind_that_never_comes_suspends_the_waiting(monkeypatch):
    monkeypatch.setattr(module, "_PAUSE", 3600)
    previous_bind = expecting()
    await previous_bind.wait("next")
    previous_bind.expect_bind("next")
    assert not await is_held(previous_bind, "third")
