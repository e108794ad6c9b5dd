"""GPUShare with the real kube-scheduler: pods that would get no card, quotas, and bad nodes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import yaml

from extender.sandbox import node, pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, Grant, card, gpu_node
from tests.support.cluster import ROOM_RULES
from tests.support.gpus import (
    LOCK,
    container,
    gpu_pod,
    lock_of,
    now,
    quota,
    set_lock,
    wait_for_polls,
)
from tests.support.replicas import LEASE, REPLICA_RULES, TAKE_LEASE
from tests.support.scenes import (
    placements,
    policy_text,
    priority_class,
    wait_for_bind,
    wait_for_refusal,
)
from tests.support.webhook import POD_UPDATES, hanging_webhook

RULE = {"name": "gpu", "plugin": "GPUShare"}
RIGHTS = [
    *ROOM_RULES,
    *REPLICA_RULES,
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
]
QUOTA_RIGHTS = {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list", "watch"]}
OURS = {"matchLabels": {"team": "ours"}}
LONG_AGO = "2020-01-01T00:00:00Z"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"


@pytest.fixture(scope="module")
def token(control_plane):
    return control_plane.create_user("gpu-faults", [*RIGHTS, QUOTA_RIGHTS])


@pytest.fixture
def start(sandbox, proxy, token, tmp_path):
    """An extender, and a kube-scheduler with the profile that is printed for its policy."""

    def start(*flags, user=token, scheduler=True, **fields):
        rule = RULE | fields
        extender = sandbox.start_extender(*flags, policy=[rule], kubeconfig=proxy.kubeconfig(user))
        if scheduler:
            (policy := tmp_path / "policy.yaml").write_text(policy_text(rule))
            command = [sys.executable, "-m", "extender", "scheduler-config", "--policy", policy]
            printed = yaml.safe_load(subprocess.check_output(command))
            config = {"profiles": printed["profiles"], "podInitialBackoffSeconds": 1}
            extender.scheduler = sandbox.start_scheduler(extender, config=config)
        return extender

    return start


@pytest.fixture
def plugin(api):
    with DevicePlugin(api) as plugin:
        yield plugin
    assert not plugin.rejected


def running(api, name, on, mem=16000, **options):
    ledger = f"GPU-{on}-0,NVIDIA,{mem},0:;"
    api.create(gpu_pod(name, mem=mem, node=on, ledger=ledger, **options))
    api.set_ready(name)


def wait_for_quota(api, placed):
    """Wait until so many pods are bound, and a quota has refused all the others."""

    def is_so():
        pending = [each["metadata"]["name"] for each in api.list("Pod", fields="spec.nodeName=")]
        refused = all("quota" in api.scheduling_message(name) for name in pending)
        return refused and len(placements(api)) >= placed

    wait_until(is_so, f"{placed} pods to use up the quota", timeout=90)
    assert len(placements(api)) == placed


@pytest.mark.parametrize(
    "rule",
    [{"match": {"podSelector": OURS}}, {"match": {"nodeSelector": OURS}}, {"mode": "audit"}],
    ids=["pod", "node", "audit"],
)
def test_pod_that_would_get_no_card_waits_or_goes_to_nvidias_plugin(api, start, rule):
    api.create_all([gpu_node("hami", 2), node("cpu")])
    start(**rule)

    api.create_all([gpu_pod("whole"), pod("uncounted", limits={"nvidia.com/gpumem": 3000})])

    wait_for_refusal(api, "whole", "would get no GPU")
    wait_for_refusal(api, "uncounted", "no limit for nvidia.com/gpu")
    api.create(node("nvidia", resources={"nvidia.com/gpu": 1}))
    assert wait_for_bind(api, "whole") == "nvidia"


def test_shortest_rule_serves_both_device_plugins_and_no_share_without_a_count(api, start):
    api.create(node("nvidia", resources={"nvidia.com/gpu": 2}))
    api.create(gpu_node("hami", 1))
    start()

    api.create_all([gpu_pod("pair", 2), gpu_pod("share", mem=3000)])
    api.create(pod("uncounted", limits={"nvidia.com/gpumem": 3000}))

    assert (wait_for_bind(api, "pair"), wait_for_bind(api, "share")) == ("nvidia", "hami")
    wait_for_refusal(api, "uncounted", "no limit for nvidia.com/gpu")
    assert LOCK not in api.get("Node", "nvidia")["metadata"].get("annotations", {})


def test_pod_gets_its_card_under_other_resource_names(api, start):
    api.create(gpu_node("n", 1, count_name="example.com/vgpu"))
    names = {"resourceCountName": "example.com/vgpu", "resourceMemoryName": "example.com/gib"}
    start(args=names | {"memoryFactor": 1024, "defaultCores": 10})

    with DevicePlugin(api, count_name="example.com/vgpu") as plugin:
        api.create(pod("p", limits={"example.com/vgpu": 1, "example.com/gib": 10}))
        assert wait_until(lambda: plugin.grants) == {"p": {"main": [Grant("GPU-n-0", 10240, 10)]}}
        api.create(pod("q", limits={"example.com/vgpu": 1, "example.com/gib": 10}))
        wait_for_refusal(api, "q", "insufficient GPU memory")


def test_quota_holds_in_a_burst_and_pods_go_on_when_it_is_raised(api, start, plugin):
    api.create_all([*(gpu_node(name, 2) for name in "abc"), quota("q", mem=10000)])
    api.create_all(gpu_pod(f"p{index}", mem=3000) for index in range(6))
    api.create(gpu_pod("pair", 2, mem=6000))
    start(args={"strategy": "spread"})
    wait_for_quota(api, 3)
    assert api.node_of("pair") is None

    api.patch("ResourceQuota", "q", quota("q", mem=30000))
    wait_until(lambda: len(plugin.grants) == 7)

    api.patch("ResourceQuota", "q", quota("q", mem=40000))
    api.create_all(gpu_pod(f"quarter{index}", percent=25) for index in range(6))
    wait_for_quota(api, 7 + 2)


def test_stricter_of_two_quotas_holds_and_the_other_after_a_failover(api, proxy, start, plugin):
    api.create_all([*(gpu_node(name, 1) for name in "abc")])
    api.create_all([quota("strict", mem=6000), quota("loose", mem=12000)])
    api.create_all(gpu_pod(f"p{index}", mem=3000) for index in range(8))
    first = start(TAKE_LEASE)
    wait_for_quota(api, 2)

    with proxy.hold("create", "pods/binding", times=1) as late:
        api.delete("ResourceQuota", "strict")
        wait_until(lambda: late.hits, "a Binding to be in flight")
        first.kill()
        first.scheduler.kill()
        start(TAKE_LEASE)
        wait_for_quota(api, 4)
    wait_until(lambda: late.hits[0].status)
    assert len(placements(api)) == 4


def test_preemptor_frees_its_own_quota_on_another_node_and_keeps_it(api, start):
    api.create_all([priority_class("high", 100), gpu_node("a", 1), gpu_node("b", 1)])
    api.create(quota("q", mem=10000))
    running(api, "low", "a", mem=6000)
    api.patch("Pod", "low", {"metadata": {"finalizers": ["example.com/slow"]}})
    start(preempt=True)

    on_b = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    api.create(gpu_pod("urgent", mem=8000, priorityClassName="high", **on_b))
    wait_until(lambda: "deletionTimestamp" in api.get("Pod", "low")["metadata"])
    api.create(gpu_pod("thief", mem=4000))
    wait_for_refusal(api, "thief", "quota")
    api.patch("Pod", "low", {"metadata": {"finalizers": []}})

    wait_for_bind(api, "urgent")
    assert placements(api) == {"urgent": "b"}


def test_kube_scheduler_preempts_nobody_for_a_pod_that_its_quota_would_refuse(api, start):
    api.create_all([priority_class("high", 100), gpu_node("n", 1), quota("q", mem=1000)])
    api.create(pod("hog", node="n", requests={"cpu": 8}))
    start()

    api.create(gpu_pod("urgent", mem=2000, requests={"cpu": 1}, priorityClassName="high"))

    wait_for_refusal(api, "urgent", "Insufficient cpu")
    assert "nominatedNodeName" not in api.get("Pod", "urgent")["status"]
    assert placements(api) == {"hog": "n"}


def test_without_the_right_to_quotas_it_goes_on_and_says_so(control_plane, api, start, plugin):
    api.create_all([gpu_node("n", 1), quota("q", mem=1000)])
    extender = start(user=control_plane.create_user("gpu-without-quotas", RIGHTS))

    api.create(gpu_pod("first", mem=1000))

    wait_for_bind(api, "first")
    assert extender.log_lines("grant the RBAC verb 'list' on the resource 'resourcequotas'")
    assert extender.metric("extender_missing_rights", verb="list", resource="resourcequotas") == 1
    (event,) = wait_until(lambda: api.list("Event", fields="reason=GPUQuotasUnknown"))
    assert (event["involvedObject"]["name"], event["type"]) == ("first", "Warning")


def test_replicas_with_hamis_spread_annotation_get_four_cards(api, start, plugin):
    api.create(gpu_node("n", 4))
    start()
    for index in range(4):
        manifest = gpu_pod(f"p{index}", mem=1000)
        manifest["metadata"]["annotations"]["hami.io/gpu-scheduler-policy"] = "spread"
        api.create(manifest)

    wait_until(lambda: len(plugin.grants) == 4)
    assert len({each["main"][0].uuid for each in plugin.grants.values()}) == 4


def test_preemptor_evicts_on_a_healthy_node_and_not_under_a_stuck_lock(api, start):
    api.create_all([priority_class("high", 100), priority_class("middle", 10)])
    api.create_all([gpu_node("stuck", 1), gpu_node("well", 1)])
    api.create(gpu_pod("holder", mem=16000, node="stuck", ledger="GPU-stuck-0,NVIDIA,16000,0:;"))
    api.patch("Pod", "holder", {"metadata": {"annotations": {TO_ALLOCATE: "GPU-stuck-0:;"}}})
    set_lock(api, "stuck", f"{LONG_AGO},default,holder")
    running(api, "dearer", "well", priorityClassName="middle")
    start(preempt=True)

    api.create(gpu_pod("urgent", priorityClassName="high"))

    assert wait_for_bind(api, "urgent") == "well"
    assert placements(api) == {"holder": "stuck", "urgent": "well"}


def test_replacements_leave_a_kubelet_that_fails_every_gpu_pod(api, start):
    api.create_all([gpu_node("broken", 2), gpu_node("well", 2)])
    running(api, "earlier", "broken", mem=1000)  # so that packing prefers it
    start()

    with DevicePlugin(api, broken={"broken"}) as plugin:
        for attempt in count(1):
            assert attempt <= 5
            api.create(gpu_pod(name := f"p{attempt}", mem=1000))
            wait_until(lambda name=name: name in plugin.grants or name in plugin.rejected)
            if plugin.grants:
                break

    assert "p1" in plugin.rejected
    assert api.node_of(name) == "well"


def test_pods_get_their_cards_when_the_device_plugin_cannot_record_it(api, start, plugin):
    api.create(gpu_node("a", 1))
    start()
    phase = "object.metadata.?annotations[?'hami.io/bind-phase'].orValue('')"
    done = [{"name": "done", "expression": f"{phase} == 'success'"}]

    with hanging_webhook(api, POD_UPDATES, seconds=1, on_failure="Fail", matchConditions=done):
        api.create_all([gpu_pod("small", mem=1000), gpu_pod("large", mem=2000)])
        wait_until(lambda: plugin.rejected or len(plugin.grants) == 2)

    memory = {name: grants["main"][0].memory for name, grants in plugin.grants.items()}
    assert memory == {"small": 1000, "large": 2000}
    phases = {each["metadata"]["annotations"]["hami.io/bind-phase"] for each in api.list("Pod")}
    assert phases == {"allocating"}


def test_pod_of_64_gpu_containers_lands_among_300_nodes(api, start, plugin):
    nodes = (
        gpu_node(f"n{n}", [card(f"G{n}-{i}", devmem=16000 + n) for i in range(8)])
        for n in range(300)
    )
    api.create_all(nodes)
    start()

    api.create(pod("p", containers=[container(f"c{n}", mem=1500 + n) for n in range(64)]))

    wait_until(lambda: plugin.grants, timeout=60)
    assert [each.memory for (each,) in plugin.grants["p"].values()] == [*range(1500, 1564)]


def test_pod_that_changes_during_its_bind_keeps_its_card(api, proxy, start):
    api.create(gpu_node("n", 1))
    extender = start(scheduler=False)
    first, second = (api.create(gpu_pod(name, mem=10000)) for name in ("first", "second"))
    assert extender.feasible(first, ["n"]) == ["n"]
    api.patch("Pod", "first", {"metadata": {"annotations": {"edited": "yes"}}})

    def is_unlocking(request):
        return bool(lock_of(api, "n"))

    with ThreadPoolExecutor() as pool:
        with proxy.hold("patch", "nodes", when=is_unlocking) as unlock:
            bind = pool.submit(extender.bind, first, "n")
            wait_until(lambda: unlock.hits, "the first try to be undone")

            assert extender.feasible(second, ["n"]) == []

        assert bind.result() is None


@pytest.fixture
def waiting_bind(api, proxy, start):
    """An extender whose bind waits for a lock that it has not seen grow old."""
    api.create(gpu_node("n", 1))
    extender = start(TAKE_LEASE, scheduler=False)
    assert extender.bind(api.create(gpu_pod("holder", mem=1)), "n") is None
    proxy.hold_events("nodes")
    set_lock(api, "n", f"{now()},default,holder")
    api.create(gpu_pod("p", mem=1))
    with ThreadPoolExecutor() as pool:
        extender.waiting = pool.submit(extender.bind, api.get("Pod", "p"), "n")
        wait_for_polls(proxy, "n")
        yield extender


def test_sigterm_ends_the_wait_for_a_lock_and_hands_the_lease_over(api, waiting_bind):
    lock = lock_of(api, "n")

    assert waiting_bind.stop() == 0

    assert "is shutting down" in waiting_bind.waiting.result()
    assert not api.get("Lease", LEASE)["spec"].get("holderIdentity")
    assert lock_of(api, "n") == lock


def test_binder_that_has_lost_the_lease_leaves_locks_alone(api, proxy, waiting_bind):
    writes = len(proxy.requests("patch", "nodes"))
    with proxy.hold("get", "nodes"):
        api.patch("Lease", LEASE, {"spec": {"holderIdentity": "successor"}})
        wait_until(lambda: waiting_bind.log_lines("Lost binder lease"))
        set_lock(api, "n", theirs := f"{now()},default,p")  # it is binding the same pod

    assert "the binder Lease" in waiting_bind.waiting.result()
    assert waiting_bind.stop() == 0
    assert (lock_of(api, "n"), len(proxy.requests("patch", "nodes"))) == (theirs, writes)
