"""An eviction that a new binder has inherited yields its room to a pod of higher priority."""

from tests.support.toy import virtual_time
from tests.support.toy.controllers import Workload
from tests.support.toy.run import Run
from tests.support.toy.scenarios import Scenario, limits_rule


def big(name, size, priority, grace=5):
    return Workload(name, "big", 1, "Pod", priority, memory_limit=size, grace=grace)


def test_the_outranked_pod_does_not_take_the_room_back():
    async def play():
        residents = [big("first", 8, 0, grace=30), big("second", 8, 1, grace=200)]
        async with Run(
            1, [], Scenario([("a", 8, False)], [limits_rule()], residents, [])
        ).running() as run:
            await run.wait(10)
            run.add(big("lesser", 8, 10))
            await run.wait(3)
            run.fail_over(may_be_graceful=False)
            await run.wait(1)
            run.add(big("urgent", 16, 100))
            await run.wait(250)
            return run.judge.counts["evictions"], [pod.app for pod in run.cluster.on("node-0")]

    assert virtual_time.run(play()) == (2, ["urgent"])
