"""Restarts, a killed leader and upgrades break no cap, and leave no pod stranded."""

import pytest

from e2e.tools import ROOT, create, is_ready, kubectl, wait
from e2e.workloads import scheduling_message

LATCH = "/dev/shm/latch"  # See plugins/latch.py.


def restarts(replica, container):
    return replica.container(container)["restartCount"]


@pytest.fixture
def latch(release):
    """Restarts extenders with their gates shut until the test ends, or the file is removed."""
    latched = []

    def close(*replicas):
        before = [restarts(replica, "extender") for replica in replicas]
        for replica in replicas:
            replica.exec("touch", LATCH)
            latched.append(replica)
            replica.killer("extender")()
        wait(
            lambda: all(restarts(r, "extender") > n for r, n in zip(replicas, before, strict=True)),
            "the extenders to restart",
        )

    yield close
    for replica in latched:
        replica.exec("rm", "-f", LATCH)


def test_leader_whose_gate_stays_closed_gives_way(release, workloads, latch):
    leader = release.leader()
    latch(leader)
    wait(lambda: not leader.container("extender")["ready"], "the leader's gate to close")
    latched_at = restarts(leader, "extender")

    workloads.deploy(5, rule="two-per-node")
    assert workloads.settle(running=4, refused=1, by="two-per-node") == [2, 2]
    assert release.leader() != leader
    wait(lambda: restarts(leader, "kube-scheduler"), "kube-scheduler's restart")
    assert restarts(leader, "extender") == latched_at


def test_upgrade_with_a_new_plugin_and_its_policy_never_stops_scheduling(
    release, workloads, tmp_path
):
    old, policy, broken = release.replicas(), tmp_path / "policy.yaml", tmp_path / "veto.py"
    policy.write_text((ROOT / "e2e/policy.yaml").read_text() + "- {name: veto, plugin: Veto}\n")
    broken.write_text("import no_such_module\n")
    placed = []

    def place_one_more():
        placed.append(workloads.pod(f"web-{len(placed)}"))
        create(placed[-1])
        workloads.settle(running=len(placed))

    # A first attempt that cannot start holds the rollout in its middle.
    place_one_more()
    release.upgrade(f"--set-file=policy={policy},plugins.veto={broken}")
    new = wait(lambda: set(release.replicas()) - set(old), "new replicas").pop()
    wait(lambda: "no_such_module" in new.logs(), "the new replica to name the cause")
    events = ("events", "--for=configmap/kube-extender-policy", "-n", release.namespace)
    wait(lambda: "PolicyRejected" in kubectl(*events), "the old replicas to reject the policy")
    place_one_more()
    assert all(is_ready(replica.pod()) for replica in old)

    release.upgrade(f"--set-file=plugins.veto={ROOT}/e2e/plugins/veto.py")
    wait(lambda: place_one_more() or set(old).isdisjoint(release.replicas()), "the rollout")
    release.wait_ready()
    for replica in release.replicas():
        wait(lambda r=replica: "Veto" in r.exec("extender", "status"), "the new plan")
    create(workloads.pod("vetoed", annotations={"veto": "true"}))
    assert sum(workloads.settle(running=len(placed), refused=1, by="veto")) == len(placed)


def test_leader_killed_in_a_burst_keeps_the_cap(release, workloads):
    leader = release.leader()
    kill = leader.killer("extender", "kube-scheduler")
    pods = [workloads.pod(f"web-{n}", rule="eight-per-node") for n in range(30)]

    # Twelve pods cannot fill the sixteen slots, so the successor must both count and bind.
    create(*pods[:12])
    wait(workloads.bound, "the first bind", interval=0)
    kill()
    create(*pods[12:])

    assert workloads.settle(running=16, refused=14, by="eight-per-node") == [8, 8]
    wait(lambda: restarts(leader, "extender"), "the leader's restart")
    since_the_kill = "".join(replica.logs() for replica in release.replicas())
    assert f'"Bound pod" pod="{workloads.namespace}/' in since_the_kill


def test_restarted_extender_holds_the_gate_and_then_keeps_the_cap(release, workloads, latch):
    workloads.deploy(3, rule="two-per-node")
    assert workloads.settle(running=3) == [2, 1]

    # Both replicas, so that it does not matter which one leads.
    replicas = release.replicas()
    latch(*replicas)
    kubectl("scale", "deployment/web", "--replicas=6", "-n", workloads.namespace)
    wait(
        lambda: any("not ready: waiting for" in scheduling_message(p) for p in workloads.pending()),
        "a pod to be told what the gate waits for",
    )
    assert any('"Held request at the gate"' in replica.logs() for replica in replicas)
    assert len(workloads.bound()) == 3

    for replica in replicas:
        replica.exec("rm", LATCH)
    assert workloads.settle(running=4, refused=2, by="two-per-node") == [2, 2]
