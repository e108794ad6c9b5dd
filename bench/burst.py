"""How many binds the second check refuses while a burst fills tight caps."""

from contextlib import contextmanager

from bench import figures, workload
from extender.sandbox import wait_until
from tests.support.proxy import Proxy
from tests.support.sandbox import Sandbox

NODES, PER_GROUP = 300, 20

ZONE_CAP = workload.rules(per_zone=4), workload.SHAPES * 3 * 4

# Each is the rules, how many pods they have room for, and how late each bind arrives.
CASES = {
    "2 starting per node": (workload.rules(starting=2), NODES * 2, 0),
    "4 per group and zone": (*ZONE_CAP, 0),
    # On loopback a bind nearly always beats the next filter anyway.
    "The same, binds 10 ms late": (*ZONE_CAP, 0.01),
}


def run(rounds):
    figures.table("Binds refused by the second check", "Cap", "Pods", "Slots", "Refused, %")
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(workload.worker, range(NODES)))
        for label, (rules, slots, delay) in CASES.items():
            shares = [_measure(sandbox, rules, slots, delay) for _ in range(rounds)]
            figures.row(label, f"{workload.SHAPES * PER_GROUP:,}", slots, figures.spread(shares))


@contextmanager
def _scheduling(sandbox, extender, delay):
    with Proxy(sandbox, extender.url) as front, front.delay("create", "bind", delay):
        tls = {"tlsConfig": {"caFile": str(sandbox.certificate("front").ca)}}
        scheduler = sandbox.start_scheduler(front.url if delay else extender, extender_config=tls)
        yield
        scheduler.kill()


def _measure(sandbox, rules, slots, delay):
    # Group after group, as Deployments arrive, so that neighbours compete for the same slot.
    pods = range(workload.SHAPES * PER_GROUP)
    sandbox.api.create_all(workload.replica(f"pod-{n}", n // PER_GROUP) for n in pods)
    extender = sandbox.start_extender(policy=rules)

    def binds(result):
        return extender.metric("extender_bind_attempts_total", result=result)

    with _scheduling(sandbox, extender, delay):
        wait_until(lambda: binds("bound") >= slots, timeout=120, interval=0.5)
    share = 100 * binds("refused") / (binds("refused") + binds("bound"))
    extender.kill()
    assert len(sandbox.api.list("Pod", fields="spec.nodeName!=")) == slots
    sandbox.api.delete_all("Pod")
    return share
