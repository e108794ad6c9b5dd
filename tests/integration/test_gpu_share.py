"""GPUShare beside a stand-in for HAMi's device plugin: the lock, bursts, failover, preemption."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from extender.sandbox import pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, Grant, gpu_node
from tests.support.gpus import (
    LEDGER,
    LOCK,
    container,
    gpu_pod,
    lock_of,
    now,
    set_lock,
    wait_for_polls,
)
from tests.support.replicas import REPLICA_RULES, TAKE_LEASE
from tests.support.scenes import placements, priority_class, wait_for_refusal, wait_for_status

EXAMPLE = Path(__file__).parents[2] / "examples/policies/gpu-share.yaml"
RULE = yaml.safe_load(EXAMPLE.read_text())["rules"][0]
BINDING = ("create", "pods/binding")
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def token(control_plane):
    rights = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]},
    ]
    return control_plane.create_user("gpu-share", REPLICA_RULES + rights)


@pytest.fixture(scope="module")
def profiles():
    command = [sys.executable, "-m", "extender", "scheduler-config", "--policy", EXAMPLE]
    return {"profiles": yaml.safe_load(subprocess.check_output(command))["profiles"]}


@pytest.fixture
def start(serve, proxy, token):
    def start(*flags, **rule):
        return serve(*flags, policy=[RULE | rule], kubeconfig=proxy.kubeconfig(token))

    return start


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def holder(api, name):
    return (lock_of(api, name) or "").rpartition(",")[2]


def test_containers_get_the_cards_that_their_pod_was_told(sandbox, api, start, profiles):
    api.create(gpu_node("n", 2))
    sandbox.start_scheduler(extender := start(), config=profiles)
    apps = [container("plain", 0), container("app", 2, percent=50, cores=30)]
    inits = [container("warm", mem=12000), container("side", mem=500, sidecar=True)]

    with DevicePlugin(api) as plugin:
        api.create(pod("p", containers=apps, initContainers=inits))
        wait_until(lambda: "p" in plugin.grants)

    assert plugin.grants["p"] == {
        "warm": [Grant("GPU-n-0", 12000, 0)],
        "side": [Grant("GPU-n-0", 500, 0)],
        "app": [Grant("GPU-n-0", 8000, 30), Grant("GPU-n-1", 8000, 30)],
    }
    stored = api.get("Pod", "p")["metadata"]
    assert stored["labels"] == {"hami.io/vgpu-node": "n"}
    assert stored["annotations"]["hami.io/bind-phase"] == "success"
    assert lock_of(api, "n") is None
    gauge = {"rule": "gpu", "model": "NVIDIA-Tesla T4"}
    assert extender.metric("extender_plugin_gpu_allocated_cards", **gauge) == 1.25

    api.create(gpu_pod("large", mem=9000))
    wait_for_refusal(api, "large", "insufficient GPU memory")

    def run(*words):
        command = [sys.executable, "-m", "extender", *words, "--server", extender.url]
        return " ".join(subprocess.run(command, capture_output=True, text=True).stdout.split())

    assert "GPU 1: 8000 + 9000 of 16000 MiB" in run("explain", "default/large")
    assert "GPU-n-1 NVIDIA-Tesla T4 1/10 8000/16000 30/100" in run("status")
    api.delete("Pod", "p")
    assert wait_until(lambda: api.node_of("large")) == "n"


@pytest.mark.parametrize("killed", [False, True], ids=["burst", "binder killed"])
def test_sixty_pods_get_exactly_the_24_shares(sandbox, api, proxy, start, profiles, killed):
    nodes = api.create_all(gpu_node(name, 2) for name in "abc")
    config = profiles | {"podInitialBackoffSeconds": 1}
    first = start(TAKE_LEASE)
    # Four fill a card. The sizes differ, so that a pod with another's share would show.
    sizes = {f"p{index}": 3500 + index for index in range(60)}
    api.create_all(gpu_pod(name, mem=size, cores=20) for name, size in sizes.items())

    with DevicePlugin(api) as plugin:
        late = proxy.hold(*BINDING, when=lambda _: killed and len(proxy.requests(*BINDING)) > 10)
        scheduler = sandbox.start_scheduler(first, config=config)
        if killed:
            wait_until(lambda: late.hits, "a Binding to be sent under a lock")
            first.kill()
            scheduler.kill()
            late.when = lambda _: False  # those that are held never arrive
            assert len(placements(api)) < 24
            sandbox.start_scheduler(start(TAKE_LEASE), config=config)
        wait_until(lambda: len(plugin.grants) + len(plugin.rejected) >= 24, timeout=120)
        late.release()
        wait_until(lambda: all(each.status for each in late.hits))
        for name in sizes.keys() - plugin.grants.keys():
            wait_for_refusal(api, name, "insufficient GPU")

    assert not plugin.rejected
    assert plugin.grants.keys() == placements(api).keys()
    cards = Counter()
    for name, node_name in placements(api).items():
        (grant,) = plugin.grants[name]["main"]
        told = api.get("Pod", name)["metadata"]["annotations"][LEDGER]
        assert told == f"{grant.uuid},NVIDIA,{sizes[name]},20:;"
        assert grant.memory == sizes[name]
        assert grant.uuid.startswith(f"GPU-{node_name}-")
        cards[grant.uuid] += 1
    assert list(cards.values()) == [4] * 6
    assert [lock_of(api, each["metadata"]["name"]) for each in nodes] == [None] * 3


def test_lock_is_taken_at_once_from_a_holder_that_cannot_await_allocate(api, start):
    def placed(name, on):
        return api.create(gpu_pod(name, mem=1, node=on, ledger=f"GPU-{on}-0,NVIDIA,1,0:;"))

    locks = {
        "deleted": f"{now()},default,deleted",  # HAMi's #1271
        "failed": f"{now()},default,failed",  # HAMi's #3047
        "running": f"{now()},default,running",
        "elsewhere": f"{now()},default,running",
        "fenced": f"{now()},default,fenced",
        "own": f"{now()},default,to-own",
        "expired": f"{LONG_AGO},default,foreign",
        "served": f"{LONG_AGO},default,served",
        "bare": LONG_AGO,
        "malformed": "nonsense",
        "misnamed": f"{now()},default,no/such/name",
    }
    api.create_all(gpu_node(name, 1, annotations={LOCK: text}) for name, text in locks.items())
    for name in "failed", "running", "served":
        placed(name, name)
    api.set_finished("failed", failed=True)
    api.set_ready("running")
    api.create_all([gpu_pod("fenced"), gpu_pod("foreign", scheduler="hami-scheduler")])
    extender = start()

    for name in locks:
        assert extender.bind(api.create(gpu_pod(f"to-{name}", mem=1)), name) is None, name
        assert holder(api, name) == f"to-{name}"


def test_lock_is_left_to_a_holder_that_may_await_allocate(api, proxy, start, pool):
    names = "expired", "forged", "foreign", "bare"
    api.create_all(gpu_node(name, 1) for name in names)
    api.create(gpu_pod("foreign", scheduler="hami-scheduler"))
    extender = start()
    for name in "expired", "forged":
        assert extender.bind(api.create(gpu_pod(name, mem=1)), name) is None
    done = {"hami.io/bind-phase": "success", "hami.io/vgpu-devices-to-allocate": ";"}
    api.patch("Pod", "forged", {"metadata": {"annotations": done}})
    locks = {
        "expired": f"{LONG_AGO},default,expired",  # HAMi's #3096
        "forged": f"{now()},default,forged",
        "foreign": f"{now()},default,foreign",
        "bare": now(),
    }

    proxy.hold_events("nodes")  # or the check at bind would refuse the old locks as stuck
    for name, text in locks.items():
        set_lock(api, name, text)
        waiting = pool.submit(extender.bind, api.create(gpu_pod(f"to-{name}", mem=1)), name)
        wait_for_polls(proxy, name)
        assert extender.bind(api.create(pod(f"plain-{name}")), name) is None
        assert (lock_of(api, name), waiting.done()) == (text, False)
        set_lock(api, name, None)
        assert waiting.result() is None


def test_lock_of_a_binding_in_flight_is_kept_and_delays_no_other_node(api, proxy, start, pool):
    api.create_all([gpu_node("n", 1), gpu_node("other", 1)])
    first, second, third = api.create_all(gpu_pod(f"p{mem}", mem=mem) for mem in (1, 2, 3))
    extender, plugin = start(), DevicePlugin(api)

    with proxy.hold(*BINDING, times=1) as held:
        binds = [pool.submit(extender.bind, first, "n")]
        wait_until(lambda: held.hits)
        binds.append(pool.submit(extender.bind, second, "n"))
        wait_for_polls(proxy, "n")
        assert holder(api, "n") == "p1"
        assert extender.bind(third, "other") is None
    with plugin:
        wait_until(lambda: len(plugin.grants) == 3)

    assert [each.result() for each in binds] == [None, None]
    assert [plugin.grants[f"p{mem}"]["main"][0].memory for mem in (1, 2, 3)] == [1, 2, 3]


def test_successor_leaves_the_lock_until_it_has_fenced_the_holder(api, proxy, start, pool):
    api.create(gpu_node("n", 1))
    first, second = api.create_all(gpu_pod(f"p{mem}", mem=mem) for mem in (1, 2))
    old, successor = (start(TAKE_LEASE, "--sync-timeout=60s") for _ in range(2))

    with proxy.hold(*BINDING, times=1) as late:
        pool.submit(old.bind, first, "n")
        wait_until(lambda: late.hits)
        old.kill()
        with proxy.fail("patch", "pods", 503, when=lambda patch: patch.name == "p1"):
            waiting = pool.submit(successor.bind, second, "n")
            wait_for_polls(proxy, "n")
            assert holder(api, "n") == "p1"
        assert waiting.result() is None

    assert wait_until(lambda: late.hits[0].status) == 409
    assert holder(api, "n") == "p2"


def test_failed_bind_releases_its_own_lock_and_no_other(api, proxy, start, pool):
    api.create(gpu_node("n", 1))
    extender = start()
    with proxy.fail(*BINDING, 403):
        assert extender.bind(api.create(gpu_pod("refused")), "n")
    wait_until(lambda: lock_of(api, "n") is None)
    assert len(proxy.requests("patch", "nodes")) == 2
    wait_for_status(extender, reservations=0)

    with proxy.hold(*BINDING) as held:  # HAMi's #714
        failing = pool.submit(extender.bind, api.create(gpu_pod("doomed")), "n")
        wait_until(lambda: held.hits)
        set_lock(api, "n", theirs := f"{now()},default,another")
        api.delete("Pod", "doomed")
        reads = len(proxy.requests("get", "nodes"))
    assert failing.result()
    wait_until(lambda: len(proxy.requests("get", "nodes")) > reads)
    assert extender.stop() == 0
    assert lock_of(api, "n") == theirs


def test_bind_without_the_right_to_lock_names_it_and_binds_nothing(api, serve):
    api.create(gpu_node("n", 1))
    extender = serve(policy=[RULE])

    assert extender.bind(api.create(gpu_pod("p")), "n")

    assert extender.log_lines("cannot get nodes", "pre_bind")
    wait_for_status(extender, reservations=0)
    assert extender.bind(api.create(pod("plain")), "n") is None
    assert placements(api) == {"plain": "n"}


@pytest.fixture
def full_node(api):
    """Only the second card can be cleared for a pod of high priority."""
    api.create_all([priority_class("high", 100), priority_class("top", 1000), gpu_node("n", 2)])
    for name, index, priority in ("a", 0, "top"), ("b", 0, ""), ("c", 1, ""), ("d", 1, ""):
        ledger = f"GPU-n-{index},NVIDIA,8000,0:;"
        api.create(gpu_pod(name, mem=8000, node="n", ledger=ledger, priorityClassName=priority))
        api.set_ready(name)


def test_preempt_verb_adds_the_victims_that_clear_a_card(sandbox, api, start, profiles, full_node):
    api.create(pod("hog", node="n", requests={"cpu": 8}))
    sandbox.start_scheduler(start(), config=profiles)

    with DevicePlugin(api) as plugin:
        api.create(gpu_pod("urgent", requests={"cpu": 1}, priorityClassName="high"))
        wait_until(lambda: plugin.grants)

    assert plugin.grants == {"urgent": {"main": [Grant("GPU-n-1", 16000, 100)]}}
    assert placements(api).keys() == {"a", "b", "urgent"}


def test_preempt_rule_clears_a_card_and_keeps_it(sandbox, api, start, profiles, full_node):
    api.patch("Pod", "d", {"metadata": {"finalizers": ["example.com/slow"]}})
    sandbox.start_scheduler(extender := start(preempt=True), config=profiles)

    with DevicePlugin(api) as plugin:
        api.create(gpu_pod("urgent", priorityClassName="high", ledger="nonsense"))
        wait_until(lambda: "c" not in placements(api))
        api.create(gpu_pod("thief", mem=8000))
        wait_for_refusal(api, "thief", "insufficient GPU memory")
        api.patch("Pod", "d", {"metadata": {"finalizers": []}})
        wait_until(lambda: plugin.grants)

    assert plugin.grants == {"urgent": {"main": [Grant("GPU-n-1", 16000, 100)]}}
    assert placements(api).keys() == {"a", "b", "urgent"}
    assert not extender.log_lines("are closed")
