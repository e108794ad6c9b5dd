"""How many binds the second check refuses while a burst fills tight caps."""

from bench import figures, workload
from extender.sandbox import Sandbox, wait_until

NODES, PER_GROUP = 300, 20

# Each is the rules, and how many pods they have room for.
CAPS = {
    "4 per group and zone": (workload.rules(per_zone=4), workload.SHAPES * 3 * 4),
    "2 starting per node": (workload.rules(starting=2), NODES * 2),
}


def run(rounds):
    figures.table("Binds refused by the second check", "Cap", "Pods", "Slots", "Refused, %")
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(workload.worker, range(NODES)))
        for label, (rules, slots) in CAPS.items():
            shares = [_measure(sandbox, rules, slots) for _ in range(rounds)]
            figures.row(label, f"{workload.SHAPES * PER_GROUP:,}", slots, figures.spread(shares))


def _measure(sandbox, rules, slots):
    # Group after group, as Deployments arrive, so that neighbours compete for the same slot.
    pods = range(workload.SHAPES * PER_GROUP)
    sandbox.api.create_all(workload.replica(f"pod-{n}", n // PER_GROUP) for n in pods)
    extender = sandbox.start_extender(policy=rules)
    scheduler = sandbox.start_scheduler(extender)

    def binds(result):
        return extender.metric("extender_bind_attempts_total", result=result)

    wait_until(lambda: binds("bound") >= slots, timeout=120, interval=0.5)
    share = 100 * binds("refused") / (binds("refused") + binds("bound"))
    scheduler.kill()
    extender.kill()
    assert len(sandbox.api.list("Pod", fields="spec.nodeName!=")) == slots
    sandbox.api.delete_all("Pod")
    return share
