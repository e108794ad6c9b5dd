"""For how long binding stops when the binder is shut down, on 5,000 nodes with 150,000 pods."""

import json
import signal
import time

from bench import figures, workload
from bench.replay import NODES, Recording, Replay
from tests.support.sandbox import Sandbox

PODS = 150_000


def run(rounds):
    with Sandbox() as sandbox:
        recording = Recording(sandbox.api)
        starts, handovers = zip(*(_measure(sandbox, recording) for _ in range(rounds)), strict=True)
    figures.table("A clean handover, in seconds", "Full start", "SIGTERM to next bind", "Ratio")
    figures.row(figures.spread(starts), figures.spread(handovers), figures.ratio(handovers, starts))


def _measure(sandbox, recording):
    with Replay(recording, PODS) as replay:
        options = {
            "policy": workload.rules(),
            "kubeconfig": sandbox.write_kubeconfig(server=replay.url),
        }
        flags = "--binder-lease=default/binder", "--sync-timeout=2m"
        started = time.monotonic()
        leader = sandbox.start_extender(*flags, **options)
        start = time.monotonic() - started
        standby = sandbox.start_extender(*flags, **options)
        _schedule(leader, recording, PODS)

        started = time.monotonic()
        leader.send_signal(signal.SIGTERM)
        _schedule(standby, recording, PODS + 1)
        handover = time.monotonic() - started

        assert standby.status()["pods"] == PODS + 2
        standby.kill()
        sandbox.api.delete("Lease", "binder")
    return start, handover


def _schedule(extender, recording, index):
    pod = json.loads(recording.pod(index, 1, ready=False, bound=False))
    node = json.loads(recording.pod(index, 1))["spec"]["nodeName"]
    assert node in extender.feasible(pod, map(workload.node_name, range(NODES)))
    assert extender.bind(pod, node) is None
