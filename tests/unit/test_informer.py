"""The informer, driven by a scripted source in virtual time."""

import asyncio
import random
from typing import NamedTuple

import pytest
from structlog.testing import capture_logs

from extender._informer.informer import Informer
from extender._informer.source import Page, WatchEvent
from extender._kube.backoff import Backoff
from extender._kube.errors import ApiError
from extender._scheduling.binding.takeover import catch_up
from tests.support.clock import VirtualClock


class Item(NamedTuple):
    key: str
    uid: str = "uid"
    resource_version: str = "1"
    content: str = ""


class Script:
    """Each list takes pages, and each watch events, from a queue. None ends either."""

    def __init__(self):
        self.pages, self.events = asyncio.Queue(), asyncio.Queue()
        self.lists, self.watches = 0, []
        self.revision = 1  # of storage

    def answer_list(self, *items, version="1"):
        self.revision = int(version)
        self.pages.put_nowait(Page(list(items), version, first=True))
        self.pages.put_nowait(None)

    def send(self, item):
        self.revision = max(self.revision, int(item.resource_version))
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

    async def latest_version(self, key):
        return str(self.revision)


async def eventually(condition):
    """With no time passing."""
    for _ in range(10_000):
        if condition():
            return
        await asyncio.sleep(0)
    raise AssertionError("it never came true")


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def script():
    return Script()


@pytest.fixture
async def informer(script, clock):
    informer = Informer("items", script, max_staleness=300, clock=clock)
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


async def test_a_handler_that_hangs_after_the_first_list_makes_the_view_stale(
    script, informer, clock
):
    informer.add_handler("hung", lambda old, new: asyncio.Event().wait())
    script.answer_list()
    script.send(Item("a"))
    for _ in range(3):
        await clock.advance(100)
        assert informer.not_ready_reason() is None
        script.events.put_nowait(None)
    await clock.advance(1)
    assert informer.not_ready_reason() == "handler hung has 1 objects to go"
    assert informer.staleness == 301


async def test_a_relist_delivers_exactly_what_the_gap_hid(script, informer, clock):
    changes = recording(informer)
    script.answer_list(Item("same"), Item("gone"), Item("edited"), Item("reborn"))
    await eventually(lambda: informer.not_ready_reason() is None)
    changes.clear()
    script.events.put_nowait(ApiError("too old", 410))
    await clock.advance(1)
    assert script.lists == 2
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


async def test_a_relist_delivers_other_content_under_the_same_resource_version(script, informer):
    changes = recording(informer)
    script.answer_list(before := Item("a", content="before the restore"))
    await eventually(lambda: changes)
    informer.relist()
    await eventually(lambda: script.lists == 2)
    script.answer_list(after := Item("a", content="after it"))
    await eventually(lambda: informer.not_ready_reason() is None)
    assert changes == [(None, before), (before, after)]


async def test_a_watch_that_ends_on_time_resumes_from_the_last_bookmark(script, informer, clock):
    script.answer_list(version="5")
    script.revision = 9
    script.events.put_nowait(WatchEvent("9"))
    await clock.advance(100)
    script.events.put_nowait(None)
    await eventually(lambda: len(script.watches) == 2)
    assert script.watches == [("5", 100), ("9", 100)]
    assert (script.lists, informer.not_ready_reason(), informer.staleness) == (1, None, 0)


LAST = Item("a", resource_version="7")
LOSSES = [ApiError("connection reset"), ApiError("bad gateway", 502), None]


async def lose_the_connection(script, clock, loss):
    script.answer_list(version="5")
    script.send(LAST)
    script.events.put_nowait(loss)
    await clock.advance(0.5)


@pytest.mark.parametrize("loss", LOSSES, ids=["reset", "502", "early end"])
async def test_a_lost_watch_is_trusted_again_once_it_repeats_its_last_event(
    script, informer, clock, loss
):
    changes = recording(informer)
    await lose_the_connection(script, clock, loss)
    assert script.watches == [("5", 100), ("5", 1)]
    assert informer.not_ready_reason()

    script.send(LAST)

    await eventually(lambda: informer.not_ready_reason() is None)
    assert (script.lists, changes) == (1, [(None, LAST)])


@pytest.mark.parametrize(
    "answer",
    [None, WatchEvent("9"), WatchEvent("7", "a", LAST._replace(content="other"))],
    ids=["silence", "a bookmark", "other content"],
)
async def test_a_lost_watch_that_does_not_repeat_its_last_event_needs_a_list(
    script, informer, clock, answer
):
    await lose_the_connection(script, clock, LOSSES[0])
    await clock.advance(1)

    script.events.put_nowait(answer)

    await eventually(lambda: script.lists > 1)
    assert informer.not_ready_reason()


@pytest.mark.parametrize(("error", "lists"), [(LOSSES[0], 2), (ApiError("throttled", 429), 1)])
async def test_with_no_event_to_repeat_a_lost_watch_needs_a_list_but_a_refused_one_does_not(
    script, informer, clock, error, lists
):
    script.answer_list()
    script.events.put_nowait(error)
    await clock.advance(1)
    assert script.lists == lists


async def test_storage_that_goes_back_under_an_unbroken_watch_needs_a_list(script, informer, clock):
    script.answer_list(version="50")
    await clock.advance(30)
    assert (script.lists, informer.not_ready_reason()) == (1, None)
    script.revision = 49
    await clock.advance(10)
    assert (script.lists, informer.not_ready_reason()) == (2, "relisting, 0 so far")


async def test_a_slow_list_counts_as_staleness_and_is_not_repeated(script, informer, clock):
    await clock.advance(400)
    script.answer_list()
    await eventually(lambda: script.watches)
    assert informer.staleness == 400
    assert "behind" in informer.not_ready_reason()

    await clock.advance(1)
    script.events.put_nowait(None)

    await eventually(lambda: informer.not_ready_reason() is None)
    assert (script.lists, informer.staleness) == (1, 0)


async def test_a_watch_whose_end_is_read_late_vouches_only_for_its_term(script, informer, clock):
    script.answer_list()
    script.revision += 1
    await clock.advance(160)
    script.events.put_nowait(None)
    await eventually(lambda: len(script.watches) == 2)
    assert informer.staleness == 60


async def test_a_busy_watch_is_as_stale_as_it_is_behind_storage(script, informer, clock):
    script.answer_list()
    delivered = 1

    async def run(seconds, written, read):
        nonlocal delivered
        for _ in range(seconds):
            script.revision += written
            for _ in range(min(read, script.revision - delivered)):
                script.send(Item("a", resource_version=str(delivered := delivered + 1)))
            await clock.advance(1)

    await run(20, written=10, read=10)
    assert informer.staleness <= 3
    await run(100, written=10, read=1)
    assert informer.staleness == pytest.approx(90, abs=3)
    await run(250, written=10, read=1)
    assert "behind" in informer.not_ready_reason()
    await run(5, written=10, read=1000)
    assert (script.lists, informer.not_ready_reason()) == (1, None)
    assert informer.staleness <= 3


async def test_a_backlog_grows_with_the_objects_and_ends_in_their_last_state(script, informer):
    proceed, seen, dice = asyncio.Event(), {}, random.Random(1)

    async def slow(old, new):
        await proceed.wait()
        assert seen.pop((old or new).key, None) is old
        assert not (old and new) or old.uid == new.uid
        if new:
            seen[new.key] = new

    registration = informer.add_handler("slow", slow)
    script.answer_list(Item("0"), Item("1"))
    for version in map(str, range(2, 5000)):
        key = str(dice.randrange(10))
        script.send(Item(key, dice.choice("xy"), version))
        if dice.random() < 0.3:
            script.send(Item(key := version, resource_version=version))
        if dice.random() < 0.1 or key == version:
            script.events.put_nowait(WatchEvent(version, key))
    await eventually(script.events.empty)
    assert registration.backlog < 300
    assert not registration.has_synced

    with capture_logs() as logs:
        proceed.set()
        await eventually(lambda: not registration.backlog)
    assert (seen, logs) == (informer.store, [])
    assert registration.has_synced


async def test_an_event_after_a_long_silence_does_not_make_the_view_current(
    script, informer, clock
):
    script.answer_list()
    await clock.advance(301)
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


@pytest.mark.parametrize(
    ("seen", "storage", "lists"),
    [(1000, 1000, 1), (1001, 1001, 2), (None, 1000, 2), (503, 503, 2)],
    ids=["reached", "not reached", "not known", "reached before a restore"],
)
async def test_a_takeover_lists_unless_the_watch_has_what_the_predecessor_saw(
    script, informer, clock, seen, storage, lists
):
    script.answer_list(Item("a"), version="1000")
    await eventually(lambda: informer.not_ready_reason() is None)
    script.revision = storage
    catching_up = asyncio.create_task(catch_up(informer, seen, clock))
    await clock.advance(1.5)
    await catching_up
    assert script.lists == lists
