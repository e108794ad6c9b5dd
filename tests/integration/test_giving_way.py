"""kube-scheduler is restarted only when that can help."""

from extender.sandbox import pod, wait_until
from tests.support.replicas import FOLLOW_PLAN, TAKE_LEASE


def test_leader_gives_way_only_to_a_ready_peer(api, replica):
    labels = {"app": "scheduler"}
    api.create_all(pod(name, node="a", labels=labels) for name in ("leader", "standby"))
    api.create(pod("stranger", node="a"))
    api.set_ready("stranger")
    web = api.create(pod("web"))
    # With no policy, the gate never opens.
    flags = FOLLOW_PLAN, TAKE_LEASE, "--max-staleness=3s", "--sync-timeout=100ms"
    leader = replica(*flags, "--peer-selector=app=scheduler", wait=False).wait_listening()

    def probe():
        leader.filter(web, ["a"])
        response = leader.request("GET", "/readyz/leadership")
        return response.status, response.data.decode().partition(":")[0]

    stays, leaves = (200, "ok, as no peer is ready either"), (503, "kube-scheduler should give way")
    wait_until(lambda: probe() == stays)

    api.set_ready("standby")
    assert probe() == leaves

    api.delete("Pod", "standby", grace_seconds=600)
    assert probe() == stays

    leader.proxy.fail("list", "pods", 500)
    assert probe() == leaves
