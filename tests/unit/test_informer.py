"""The informer, driven by a scripted source."""

import asyncio
from typing import NamedTuple

import pytest
from structlog.testing import capture_logs

from extender._clock import SYSTEM_CLOCK
from extender._informer.informer import Informer
from extender._informer.source import Page, WatchEvent
from extender._kube.backoff import Backoff
from extender._kube.errors import ApiError


class Item(NamedTuple):
    key: str
    uid: str = "uid"
    resource_version: str = "1"


class Script:
    """Each list takes pages, and each watch events, from a queue. None ends either."""

    def __init__(self):
        self.pages, self.events = asyncio.Queue(), asyncio.Queue()
        self.lists, self.watches = 0, []

    def answer_list(self, *items, version="1"):
        self.pages.put_nowait(Page(list(items), version, first=True))
        self.pages.put_nowait(None)

    def send(self, item):
        self.events.put_nowait(WatchEvent(item.resource_version, item.key, item))

    async def list(self):
        self.lists += 1
        while (page := await self.pages.get()) is not None:
            yield page

    async def watch(self, resource_version, timeout_seconds, silence):
        self.watches.append((resource_version, timeout_seconds))
        while (event := await self.events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event


async def eventually(condition):
    assert await SYSTEM_CLOCK.until(condition, timeout=20)


@pytest.fixture
def script():
    return Script()


@pytest.fixture
async def informer(script):
    informer = Informer("items", script, max_staleness=300)
    running = asyncio.create_task(informer.run())
    yield informer
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert asyncio.all_tasks() == {asyncio.current_task()}


def recording(informer):
    changes = []
    informer.add_handler("recorder", lambda old, new: changes.append((old, new)))
    return changes


async def test_a_full_store_is_not_synced_until_a_slow_handler_has_finished(script, informer):
    permits, started = asyncio.Semaphore(1), []

    async def slow(old, new):
        started.append(new.key)
        await permits.acquire()

    quick = informer.add_handler("quick", lambda old, new: None)
    registration = informer.add_handler("slow", slow)
    script.answer_list(Item("a"), Item("occupant"))
    await eventually(lambda: started == ["a", "occupant"] and quick.has_synced)
    assert len(informer.store) == 2
    assert not registration.has_synced
    assert informer.not_ready_reason() == "handler slow has 1 objects to go"
    permits.release()
    await eventually(lambda: registration.has_synced)
    assert informer.not_ready_reason() is None


async def test_nothing_is_synced_before_the_last_page_even_of_an_empty_list(script, informer):
    registration = informer.add_handler("h", lambda old, new: None)
    script.pages.put_nowait(Page([], "1", first=True))
    await eventually(script.pages.empty)
    assert not registration.has_synced
    script.pages.put_nowait(None)
    await eventually(lambda: registration.has_synced)


async def test_a_late_handler_gets_the_store_as_its_initial_list(script, informer):
    script.answer_list(Item("a"))
    script.send(Item("b"))
    await eventually(lambda: "b" in informer.store)
    changes = recording(informer)
    assert not informer.registrations[0].has_synced
    await eventually(lambda: informer.registrations[0].has_synced)
    assert changes == [(None, Item("a")), (None, Item("b"))]


async def test_a_handlers_exception_is_logged_and_the_rest_is_delivered(script, informer):
    seen = []
    informer.add_handler("faulty", lambda old, new: seen.append(1 / (new.key != "a")))
    with capture_logs() as logs:
        script.answer_list(Item("a"), Item("b"))
        await eventually(lambda: informer.not_ready_reason() is None)
    assert seen == [1]
    assert [line["object"] for line in logs if line["event"] == "Handler failed"] == ["a"]


async def test_a_handler_that_raises_cancelled_error_does_not_end_its_queue(script, informer):
    async def faulty(old, new):
        raise asyncio.CancelledError

    registration = informer.add_handler("faulty", faulty)
    script.answer_list(Item("a"), Item("b"))
    await eventually(lambda: registration.has_synced)


async def test_a_handler_that_hangs_after_the_first_list_makes_the_view_stale(script, informer):
    registration = informer.add_handler("hung", lambda old, new: asyncio.Event().wait())
    script.answer_list()
    script.send(Item("a"))
    await eventually(lambda: registration.stuck_for)
    assert informer.not_ready_reason() is None
    registration._awaiting_since -= 301
    assert informer.not_ready_reason() == "handler hung has 1 objects to go"


async def test_a_relist_delivers_exactly_what_the_gap_hid(script, informer):
    changes = recording(informer)
    script.answer_list(Item("same"), Item("gone"), Item("edited"), Item("reborn"))
    await eventually(lambda: informer.not_ready_reason() is None)
    changes.clear()
    script.events.put_nowait(ApiError("too old", 410))
    await eventually(lambda: script.lists == 2)
    assert informer.not_ready_reason() is not None
    assert informer.registrations[0].has_synced
    edited, reborn = Item("edited", resource_version="2"), Item("reborn", uid="new")
    script.answer_list(Item("same"), edited, reborn, Item("new"))
    await eventually(lambda: informer.not_ready_reason() is None)
    assert changes == [
        (Item("gone"), None),
        (Item("edited"), edited),
        (Item("reborn"), None),
        (None, reborn),
        (None, Item("new")),
    ]


async def test_a_view_is_not_whole_until_the_handlers_have_worked_through_a_relist(
    script, informer
):
    proceed = asyncio.Event()
    informer.add_handler("slow", lambda old, new: proceed.wait())
    script.answer_list()
    await eventually(lambda: informer.not_ready_reason() is None)
    informer.relist()
    await eventually(lambda: script.lists == 2)
    script.answer_list(Item("a"))
    await eventually(lambda: "a" in informer.store)
    assert "handler slow" in informer.not_ready_reason()
    proceed.set()
    await eventually(lambda: informer.not_ready_reason() is None)


async def test_a_list_that_began_before_a_relist_was_asked_for_does_not_count(script, informer):
    await eventually(lambda: script.lists == 1)
    script.answer_list(Item("old"))
    informer.relist()
    await eventually(lambda: script.lists > 1)
    assert informer.not_ready_reason() is not None


async def test_a_list_that_starts_over_drops_its_earlier_pages(script, informer):
    script.pages.put_nowait(Page([Item("since deleted")], "1", first=True))
    script.answer_list(Item("a"))
    await eventually(lambda: informer.not_ready_reason() is None)
    assert list(informer.store) == ["a"]


async def test_a_broken_watch_resumes_from_the_last_bookmark_without_a_list(script, informer):
    script.answer_list(version="5")
    script.events.put_nowait(WatchEvent("9"))
    script.events.put_nowait(ApiError("connection reset"))
    await eventually(lambda: len(script.watches) == 2)
    assert script.watches == [("5", 100), ("9", 1)]
    assert (script.lists, informer.not_ready_reason()) == (1, None)


async def test_an_event_after_a_long_silence_does_not_make_the_view_current(script, informer):
    script.answer_list()
    await eventually(lambda: script.watches)
    informer._last_sign_of_life -= 301
    assert "no sign of life" in informer.not_ready_reason()
    script.send(Item("first of a backlog"))
    await eventually(lambda: script.lists == 2)
    assert informer.not_ready_reason() is not None


def test_backoff_doubles_with_jitter_up_to_its_ceiling():
    backoff = Backoff(first=1, ceiling=4)
    delays = [backoff.next() for _ in range(5)]
    assert all(
        base <= delay <= 2 * base for base, delay in zip([1, 2, 4, 4, 4], delays, strict=True)
    )
    assert len(set(delays)) == 5
