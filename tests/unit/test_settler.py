"""The settler and the takeover, against a stand-in for the API server in virtual time."""

import asyncio

import pytest
from msgspec.structs import replace

from extender._cache.placements import Reservation
from extender._kube.errors import ApiError
from extender._kube.leases import Announcement
from extender._model.pod import Pod
from extender._scheduling.binding.settler import Settler
from extender._scheduling.binding.takeover import _Fencing, inherit_bindings
from tests.support.clock import VirtualClock


def as_bound(pod, node="a", annotations=None):
    return replace(pod, node_name=node)


class Cluster:
    """Both the cache and the PodClient. `pending` is what the API server has."""

    def __init__(self):
        self.clock, self.pending, self.reservations = VirtualClock(), {}, {}
        self.admission, self.failure = {}, None
        self.settler = Settler(self, self, self.clock)

    def create(self, uid):
        self.pending[uid] = Pod(namespace="default", name=uid, uid=uid, resource_version="1")
        return self.pending[uid]

    def reserve(self, pod):
        self.reservations[pod.uid] = Reservation(pod if pod.node_name else as_bound(pod))
        return self.reservations[pod.uid]

    def is_reserved(self, reservation):
        return self.reservations.get(reservation.pod.uid) is reservation

    def release(self, reservation):
        del self.reservations[reservation.pod.uid]

    async def read(self, namespace, name, uid):
        return self.pending.get(uid)

    async def touch(self, pod, annotation):
        await self.clock.sleep(self.admission.get(pod.uid, 0))
        if self.failure:
            raise self.failure
        self.pending[pod.uid] = replace(self.pending[pod.uid], resource_version="2")
        return self.pending[pod.uid]


@pytest.fixture
async def cluster():
    cluster = Cluster()
    running = asyncio.create_task(cluster.settler.run())
    yield cluster
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


async def test_fences_that_hang_do_not_delay_other_reservations(cluster):
    cluster.admission = {f"slow-{i}": 30 for i in range(40)}
    for uid in *cluster.admission, "quick":
        cluster.settler.follow(cluster.reserve(cluster.create(uid)), bound=False)

    await cluster.clock.advance(1)
    assert cluster.reservations.keys() == cluster.admission.keys()
    await cluster.clock.advance(30)
    assert not cluster.settler.has_doubts()
    assert not cluster.reservations


async def test_no_time_ends_a_reservation_that_cannot_be_fenced(cluster):
    cluster.failure = ApiError("denied", 403)
    cluster.settler.follow(cluster.reserve(cluster.create("web")), bound=False)
    await cluster.clock.advance(120)
    assert cluster.settler.has_doubts()

    cluster.failure = None
    await cluster.clock.advance(2)
    assert not cluster.reservations


async def test_bound_pod_keeps_its_reservation_until_a_restore_unbinds_it(cluster):
    reservation = cluster.reserve(unbound := cluster.create("web"))
    cluster.pending["web"] = replace(reservation.pod, resource_version="2")
    cluster.settler.follow(reservation, bound=True)
    await cluster.clock.advance(60)
    assert cluster.reservations
    assert not cluster.settler.has_doubts()

    cluster.pending["web"] = unbound
    await cluster.clock.advance(11)
    assert not cluster.reservations


async def test_takeover_reserves_what_can_still_commit_and_does_not_wait_for_good(cluster):
    cluster.failure = ApiError("denied", 403)
    cluster.create("open")
    cluster.create("changed")
    cluster.reserve(replace(cluster.create("was ours"), resource_version="0"))
    versions = {"open": "1", "changed": "0", "gone": "1", "was ours": "1"}
    announced = [Announcement(uid, version, "b") for uid, version in versions.items()]

    takeover = asyncio.create_task(
        inherit_bindings(announced, cluster, as_bound, cluster.settler, cluster.clock)
    )
    await cluster.clock.advance(9)

    assert takeover.result() is None
    nodes = {uid: each.pod.node_name for uid, each in cluster.reservations.items()}
    assert nodes == {"open": "b", "was ours": "b"}


async def test_fencing_every_pod_gives_up_on_a_webhook_in_bounded_time(cluster):
    pods = [cluster.create(str(i)) for i in range(1000)]
    cluster.admission = dict.fromkeys(cluster.pending, 30)

    fencing = asyncio.create_task(_Fencing(cluster, cluster.clock).run(pods))
    await cluster.clock.advance(36)

    assert 0 < len(fencing.result()) < len(pods)


async def test_fencing_every_pod_waits_for_a_busy_api_server(cluster):
    cluster.failure = ApiError("throttled", 429)

    fencing = asyncio.create_task(_Fencing(cluster, cluster.clock).run([cluster.create("web")]))
    await cluster.clock.advance(45)
    cluster.failure = None
    await cluster.clock.advance(7)

    assert fencing.result() == []
