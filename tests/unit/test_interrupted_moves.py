"""A binder dies when it has recorded a move and marked the pod, but has not evicted it."""

import asyncio

import pytest

from tests.support.toy import virtual_time
from tests.support.toy.controllers import Workload, node_manifest
from tests.support.toy.judge import MOVING
from tests.support.toy.run import MOVE_TIMEOUT, Run
from tests.support.toy.scenarios import Scenario, cap


def sibling_stops_being_ready(run):
    [sibling] = (pod for pod in run.cluster.pods.values() if MOVING not in pod.annotations)
    run.server.patch("pods", sibling.name, {"status": {"conditions": []}})


def workload_is_about_to_shrink(run):
    run.server.patch("replicasets", "web-v1", {"spec": {"replicas": 1}})


@pytest.mark.parametrize("meanwhile", [sibling_stops_being_ready, workload_is_about_to_shrink])
def test_the_next_binder_takes_back_a_move_that_cannot_go_on(meanwhile):
    async def play():
        scenario = Scenario([("a", 4, False)], [cap("web", 2)], [Workload("web", "web", 2)], [])
        recorded = asyncio.Event()
        async with Run(1, [], scenario).running() as run:
            await run.wait(20)
            run.server.observers.append(
                lambda _, old, new: "evictedAt" in str(new) and recorded.set()
            )
            run.server.create("nodes", node_manifest("spare", "a", 4, False))
            run.apply([cap("web", 1, "repair")])
            await asyncio.wait_for(recorded.wait(), 60)
            run.fail_over(may_be_graceful=False)
            meanwhile(run)
            await run.wait(2 * MOVE_TIMEOUT)
            return [*run.cluster.pods.values()], run.binder.engine.cache.holds

    pods, holds = virtual_time.run(play())

    assert [(pod.node, MOVING in pod.annotations) for pod in pods] == [("node-0", False)] * 2
    assert not holds
