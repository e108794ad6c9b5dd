"""The plan in virtual time, against scripted ConfigMaps."""

import asyncio
import itertools
import json

import pytest

from extender._framework.registry import load_plugins
from extender._kube.errors import ApiError
from extender._plan.plan import SharedPlan
from extender._plugins import BUILT_IN
from tests.support.clock import VirtualClock
from tests.support.scenes import policy_text


def cap(maximum):
    return policy_text({"name": "cap", "plugin": "GroupCap", "args": {"max": maximum}})


class ConfigMaps:
    """The client's calls. `faults` gives, by verb and name, an error or a delay in seconds."""

    def __init__(self, clock):
        self.clock, self.stored, self.faults, self.writes = clock, {}, {}, 0
        self._revisions = itertools.count(1)

    def put(self, name, data):
        metadata = {"name": name, "uid": name, "resourceVersion": str(next(self._revisions))}
        self.stored[name] = {"metadata": metadata, "data": data}

    def edit(self, text):
        self.put("policy", {"policy.yaml": text})

    async def get(self, resource, namespace, name):
        found = self.stored.get(name)
        await self._suffer("get", name)
        return found and json.dumps(found).encode()

    async def create(self, resource, namespace, body, timeout):
        await self.update(resource, namespace, body["metadata"]["name"], body, timeout)

    async def update(self, resource, namespace, name, body, timeout):
        self.writes += 1
        await self._suffer("write", name)
        current = self.stored.get(name, {"metadata": {}})["metadata"].get("resourceVersion")
        if body["metadata"].get("resourceVersion") != current:
            raise ApiError("conflict", 409)
        self.put(name, body["data"])

    async def _suffer(self, verb, name):
        fault = self.faults.get((verb, name))
        if isinstance(fault, ApiError):
            raise fault
        if fault:
            await self.clock.sleep(fault)


class Replica:
    def __init__(self, maps):
        self.may_publish, self.cap, self.events = True, None, []
        self.plan = SharedPlan(
            maps,
            ("default", "policy"),
            registry=load_plugins(BUILT_IN),
            apply=self._apply,
            may_publish=lambda: self.may_publish,
            events=self,
            check_interval=10,
            max_staleness=30,
            clock=maps.clock,
        )
        self.plan.informers.clear()  # every edit is found by the periodic read

    def record(self, subject, severity, reason, message):
        self.events.append((subject.name, reason, message))

    def _apply(self, policy, version):
        self.cap = policy[0].entry.args["max"]


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def maps(clock):
    return ConfigMaps(clock)


@pytest.fixture
async def replica(maps, clock):
    maps.edit(cap(1))
    replica = Replica(maps)
    running = asyncio.create_task(replica.plan.run())
    await clock.advance(1)
    await clock.advance(1)
    assert (replica.plan.version, replica.plan.not_ready_reason()) == (1, None)
    yield replica
    assert not running.done()
    running.cancel()
    await asyncio.wait([running])


async def test_refused_write_is_reported_at_once_and_only_once(maps, clock, replica):
    maps.faults["write", "policy-plan"] = ApiError("422 field is immutable", 422)
    maps.edit(cap(2))

    await clock.advance(11)
    assert replica.plan.policy_error == "the edit is not published: 422 field is immutable"

    await clock.advance(600)
    assert replica.events == [("policy", "PolicyNotPublished", replica.plan.policy_error)]
    assert (replica.cap, replica.plan.not_ready_reason()) == (1, None)
    assert maps.writes < 70  # one in ten seconds

    maps.faults.clear()
    await clock.advance(11)
    assert (replica.cap, replica.plan.policy_error) == (2, None)


async def test_next_edit_is_not_blamed_for_the_refusal_of_the_last(maps, clock, replica):
    maps.faults["write", "policy-plan"] = ApiError("denied", 400)
    maps.edit(cap(2))
    await clock.advance(60)

    maps.faults.clear()
    maps.edit(cap(3))
    await clock.advance(60)

    assert (replica.cap, len(replica.events)) == (3, 1)


async def test_undoing_an_unpublished_edit_ends_the_error(maps, clock, replica):
    maps.faults["write", "policy-plan"] = ApiError("forbidden", 403)
    maps.edit(cap(2))
    await clock.advance(60)

    maps.edit(cap(1))
    await clock.advance(11)

    assert (replica.plan.version, replica.plan.policy_error) == (1, None)


@pytest.mark.parametrize("status", [0, 429, 500, 504])
async def test_failure_that_may_pass_is_reported_only_if_it_lasts(maps, clock, replica, status):
    maps.faults["write", "policy-plan"] = ApiError("busy", status)
    maps.edit(cap(2))

    await clock.advance(20)
    assert maps.writes > 5
    assert (replica.plan.policy_error, replica.events) == (None, [])

    await clock.advance(10)
    assert replica.plan.policy_error == "the edit is not published: busy"


async def test_slow_write_is_reported_closes_no_gate_and_lands(maps, clock, replica):
    maps.faults["write", "policy-plan"] = 33
    maps.edit(cap(2))

    await clock.advance(40)
    assert "check the admission webhooks" in replica.plan.policy_error
    assert replica.plan.not_ready_reason() is None

    await clock.advance(5)
    assert (replica.cap, replica.plan.version, replica.plan.policy_error) == (2, 2, None)


async def test_standby_reports_an_edit_that_the_holder_leaves_unpublished(maps, clock, replica):
    replica.may_publish, writes = False, maps.writes
    maps.edit(cap(2))

    await clock.advance(20)
    assert replica.plan.policy_error is None
    await clock.advance(10)
    assert "the holder of the binder Lease has not published it" in replica.plan.policy_error
    assert [reason for _, reason, _ in replica.events] == ["PolicyNotPublished"]
    assert maps.writes == writes


async def test_standby_does_not_mistake_a_run_of_edits_for_a_delay(maps, clock, replica):
    replica.may_publish = False
    for version in range(2, 30):
        maps.put(
            "policy-plan", {"format": "1", "version": str(version), "policy.yaml": cap(version)}
        )
        maps.edit(cap(version + 1))
        await clock.advance(5)

    assert (replica.cap, replica.events) == (29, [])


async def test_unreadable_policy_is_reported_and_the_plan_stays_in_force(maps, clock, replica):
    maps.faults["get", "policy"] = ApiError("forbidden", 403)

    await clock.advance(60)

    assert replica.plan.policy_error == "edits cannot be read: forbidden"
    assert replica.plan.not_ready_reason() is None


async def test_unreadable_plan_is_trusted_only_within_the_staleness_limit(maps, clock, replica):
    maps.faults["get", "policy-plan"] = ApiError("no answer")

    await clock.advance(27)
    assert replica.plan.not_ready_reason() is None
    await clock.advance(3)
    assert replica.plan.not_ready_reason() == "no answer"

    maps.faults.clear()
    await clock.advance(1)
    assert replica.plan.not_ready_reason() is None


async def test_reread_is_not_satisfied_by_a_read_that_began_earlier(maps, clock, replica):
    maps.faults["get", "policy-plan"] = 4
    await clock.advance(9)  # a read is in flight, and has three seconds to go

    replica.plan.reread()

    await clock.advance(4)
    assert replica.plan.not_ready_reason() == "reading it"
    await clock.advance(4)
    assert replica.plan.not_ready_reason() is None


async def test_restored_plan_is_enforced_and_edits_go_on_from_it(maps, clock, replica):
    snapshot = dict(maps.stored)
    for maximum in 2, 3:
        maps.edit(cap(maximum))
        await clock.advance(11)
    assert replica.plan.version == 3

    maps.stored = snapshot
    await clock.advance(11)
    assert (replica.cap, replica.plan.version) == (1, 1)

    maps.edit(cap(9))
    await clock.advance(11)
    assert (replica.cap, replica.plan.version) == (9, 2)


async def test_version_that_is_used_again_after_a_restore_is_not_taken_for_the_old(
    maps, clock, replica
):
    maps.edit(cap(5))
    maps.put("policy-plan", {"format": "1", "version": "1", "policy.yaml": cap(5)})

    await clock.advance(11)

    assert (replica.cap, replica.plan.version) == (5, 1)
