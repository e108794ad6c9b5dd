"""The binder Lease and its announcements, against a stored Lease in virtual time."""

import asyncio
import itertools

import msgspec
import pytest

from extender._kube.errors import ApiError
from extender._kube.leases import LeaseClient
from extender._model.pod import Pod
from extender._scheduling.binding.announcements import Announcements
from extender._scheduling.binding.lease import BinderLease
from tests.support.clock import VirtualClock


class Storage:
    """One Lease, with the API server's compare-and-swap and its limit on admission."""

    def __init__(self, clock):
        self.clock, self.lease = clock, None
        self.admission, self.writes = 0, 0
        self.may_catch_up = asyncio.Event()
        self.may_catch_up.set()
        self._versions = itertools.count(1)

    async def write(self, body, timeout):
        if self.admission:
            await self.clock.sleep(min(self.admission, timeout))
            if self.admission > timeout:
                raise ApiError("timed out", 504)
        current = self.lease and self.lease["metadata"]["resourceVersion"]
        if body["metadata"].get("resourceVersion") != current:
            raise ApiError("conflict", 409)
        version, self.writes = str(next(self._versions)), self.writes + 1
        metadata = {"uid": version, **body["metadata"], "resourceVersion": version}
        self.lease = body | {"metadata": metadata}
        return msgspec.json.encode(self.lease)


class Replica:
    """It stands in for its own KubeClient, and for the parts that the Lease calls."""

    def __init__(self, storage):
        self.storage, self.clock = storage, storage.clock
        self.failure = self.takeover_failure = None
        self.called, self.takeovers, self.inherited, self.reserved = True, [], [], set()
        self.announcements = Announcements(self.reserved.__contains__, self.clock)
        self.lease = BinderLease(
            LeaseClient(self, "default", "binder"),
            take_over=self._take_over,
            is_settled=lambda: not self.reserved,
            revisions=lambda: {"pods": 7},
            announcements=self.announcements,
            inherit=self._inherit,
            clock=self.clock,
        )
        self.running = asyncio.create_task(self.lease.run())
        self.tasks = [self.running, asyncio.create_task(self._be_called())]

    @property
    def binds(self):
        return self.lease.not_ready_reason() is None

    def bind(self, uid, outcome=None):
        """The task's result is whether the Binding was sent."""

        async def send():
            pod = Pod(namespace="", name=uid, uid=uid, resource_version="1", node_name="a")
            sent = False
            try:
                async with self.announcements.announce(pod, {"port": "80"}):
                    sent = True
                    if outcome:
                        raise outcome
            except ApiError as error:
                assert sent or error.refused
            return sent

        self.reserved.add(uid)
        self.tasks.append(task := asyncio.create_task(send()))
        return task

    def die(self):
        for task in self.tasks:
            task.cancel()

    async def get(self, *address):
        if self.failure:
            raise self.failure
        return self.storage.lease and msgspec.json.encode(self.storage.lease)

    async def create(self, *arguments, timeout):
        if self.failure:
            raise self.failure
        return await self.storage.write(arguments[-1], timeout)

    update = create

    async def _be_called(self):
        while True:
            if self.called:
                self.lease.note_call()
            await self.clock.sleep(1)

    async def _take_over(self, unannounced, seen):
        self.takeovers.append(unannounced)
        self.seen = seen
        await self.storage.may_catch_up.wait()
        if self.takeover_failure:
            raise self.takeover_failure

    async def _inherit(self, announced):
        self.inherited = [(each.uid, each.node, each.annotations) for each in announced]
        self.reserved.update(each.uid for each in announced)


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def storage(clock):
    return Storage(clock)


@pytest.fixture
async def start(storage, clock):
    replicas = []

    async def start(wait=1):
        replicas.append(Replica(storage))
        await clock.advance(wait)
        return replicas[-1]

    yield start
    for replica in replicas:
        replica.die()
    await clock.advance(0)


async def test_successor_waits_out_the_lease_and_inherits_only_what_is_in_doubt(start, clock):
    first = await start()
    first.bind("stored")
    first.bind("refused", ApiError("forbidden", 403))
    first.bind("settled", ApiError("no answer"))
    first.bind("in doubt", ApiError("no answer"))
    await clock.advance(1)
    first.reserved.remove("settled")
    await clock.advance(2)
    first.die()

    second = await start(wait=9.9)
    assert not second.binds
    await clock.advance(1)

    assert second.binds
    assert (second.takeovers, second.inherited) == ([False], [("in doubt", "a", {"port": "80"})])


@pytest.mark.parametrize("caught_up", [True, False])
async def test_binding_in_doubt_is_handed_on_through_a_second_crash(start, clock, caught_up):
    first = await start()
    first.bind("in doubt", ApiError("no answer"))
    await clock.advance(1)
    first.die()
    second = await start()
    if not caught_up:
        second.lease._take_over = lambda unannounced: asyncio.Event().wait()
    await clock.advance(15)
    assert (second.lease.holder, second.binds) == (second.lease.identity, caught_up)
    second.die()

    third = await start(wait=12)

    assert [uid for uid, *_ in third.inherited] == ["in doubt"]


async def test_list_left_by_an_earlier_holder_is_not_taken_for_the_last_ones(start, storage):
    (await start()).die()
    storage.lease["spec"]["holderIdentity"] = "an older release"

    assert (await start(wait=12)).takeovers == [True]


async def test_burst_of_bindings_shares_a_write(start, storage, clock):
    holder = await start()
    writes = storage.writes
    sent = [holder.bind(str(i)) for i in range(100)]
    await clock.advance(0.05)
    assert all(each.result() for each in sent)
    assert storage.writes - writes <= 2


async def test_deposed_holder_sends_nothing_although_its_own_clock_says_it_may(
    start, storage, clock
):
    holder = await start(wait=1.5)
    term = holder.lease.term
    storage.lease["spec"] |= {"holderIdentity": "a peer", "leaseTransitions": 9}
    storage.lease["metadata"]["resourceVersion"] = "1000"
    assert holder.binds

    sent = holder.bind("late")
    await clock.advance(0.1)

    assert (sent.result(), holder.binds) == (False, False)
    assert holder.lease.term != term


async def test_failure_is_reported_after_some_seconds_and_ends_the_binding(start, clock):
    holder = await start()
    term, holder.failure = holder.lease.term, ApiError("cannot get leases: 403", 403)
    await clock.advance(2)
    assert (holder.lease.error, holder.binds) == ("", True)
    await clock.advance(6.1)
    assert (holder.lease.error, holder.binds) == ("cannot get leases: 403", False)

    holder.failure = None
    await clock.advance(2)

    assert (holder.lease.error, holder.binds, holder.lease.term) == ("", True, term)


@pytest.mark.parametrize("admission", [3, 10, 30])
async def test_lease_is_kept_without_a_break_behind_a_slow_webhook(
    start, storage, clock, admission
):
    holder = await start()
    storage.admission = admission
    await clock.advance(10 + 2 * admission)
    rival = await start()

    for _ in range(100):
        await clock.advance(1)
        assert (holder.binds, rival.binds) == (True, False)

    storage.admission = 0
    await clock.advance(admission + 3)
    assert storage.lease["spec"]["leaseDurationSeconds"] == 10


@pytest.mark.parametrize("failure", [KeyError("a bug"), asyncio.CancelledError()])
async def test_takeover_that_dies_ends_the_process(start, clock, failure):
    replica = await start(wait=0)
    replica.lease._end_term()
    replica.takeover_failure = failure
    await clock.advance(3)

    assert not replica.binds
    with pytest.raises(RuntimeError, match="takeover"):
        replica.running.result()


async def test_former_holder_that_a_restore_names_again_takes_over_anew(start, storage, clock):
    first = await start()
    snapshot, term, first.called = storage.lease, first.lease.term, False
    second = await start(wait=6)
    assert (first.binds, second.binds) == (False, True)

    storage.lease, first.called = snapshot, True
    sent = second.bind("judged before the restore")
    await clock.advance(2)

    assert not sent.result()
    assert (first.binds, second.binds) == (True, False)
    assert first.takeovers == [False, True]
    assert first.lease.term != term


@pytest.mark.parametrize("event", ["restored", "deleted"])
async def test_holder_lists_again_when_its_own_lease_goes_back(start, storage, clock, event):
    holder = await start()
    snapshot, term = storage.lease, holder.lease.term
    await clock.advance(5)

    storage.lease = snapshot if event == "restored" else None
    await clock.advance(2)

    assert (holder.binds, holder.takeovers) == (True, [False, False])
    assert holder.lease.term != term


async def _stop(replica):
    replica.die()
    await replica.clock.advance(0)
    await replica.lease.resign()


async def test_a_released_lease_tells_the_successor_what_its_holder_had_seen(start):
    await _stop(await start())
    assert (await start()).seen == {"pods": 7}


async def test_a_holder_that_never_caught_up_vouches_for_nothing(start, storage):
    await _stop(await start())
    storage.may_catch_up.clear()
    await _stop(await start())
    assert (await start()).seen == {}


async def test_what_a_holder_had_seen_is_void_once_an_older_release_has_held_the_lease(
    start, storage
):
    await _stop(await start())
    storage.lease["spec"]["renewTime"] = "2030-01-01T00:00:00.000000Z"
    assert (await start()).seen == {}


async def test_revisions_are_not_compared_once_the_lease_has_gone_back(start, storage, clock):
    await _stop(await start())
    restored = storage.lease
    successor = await start()
    assert successor.seen
    storage.lease = restored
    await clock.advance(2)
    assert (len(successor.takeovers), successor.seen) == (2, {})
