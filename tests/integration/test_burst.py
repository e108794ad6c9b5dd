"""200 pods for 60 slots, through the real kube-scheduler, while the extender's watch lags."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.proxy import Proxy
from tests.support.scenes import placements, pods_per_node, refused_pods, wait_for_status

NODES, SLOTS, PODS = 20, 3, 200

ARGS = {
    "GroupCap": {"max": SLOTS},
    "StartupThrottle": {"max": SLOTS, "maxStartupTime": "1h"},
    "LimitsOvercommit": {"ratios": {"cpu": 1.5}},  # 12 CPUs of limits on a node of 8
}


@pytest.mark.parametrize("plugin", ARGS)
def test_burst_fills_every_slot_and_not_one_more(sandbox, api, proxy, serve, plugin):
    api.create_all(node(f"n{i}", cpu=8) for i in range(NODES))
    extender = serve(policy=[{"name": "cap", "plugin": plugin, "args": ARGS[plugin]}])
    proxy.lag_events("pods", 2)
    api.create_all(pod(f"p{i}", requests={"cpu": "10m"}, limits={"cpu": 4}) for i in range(PODS))

    def every_pod_is_decided():
        bound = len(placements(api))
        return bound >= NODES * SLOTS and bound + len(refused_pods(api)) >= PODS

    # On loopback a bind nearly always beats the next filter, which alone would then hold the cap.
    with Proxy(sandbox, extender.url) as front, front.delay("create", "bind", 0.3):
        tls = {"tlsConfig": {"caFile": str(sandbox.certificate("front").ca)}}
        sandbox.start_scheduler(front.url, extender_config=tls)
        wait_until(every_pod_is_decided, timeout=90, interval=0.5)

    # No pod has left, so a node that was ever over its cap would be over it still.
    assert pods_per_node(api) == {f"n{i}": SLOTS for i in range(NODES)}
    assert extender.metric("extender_bind_attempts_total", result="refused") > 0
    wait_for_status(extender, reservations=0, pods=NODES * SLOTS)
