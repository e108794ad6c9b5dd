"""The story that `extender demo` tells. Every log line and figure in it is read from the run."""

import contextlib
import shlex
import sys
import time
from collections import Counter
from pathlib import Path

from extender._manifests import SCHEDULER_NAME, Manifest, node, pod
from extender._plugins.gpu_share import GPUShare
from extender._server.scheduler_config import scheduler_config
from extender.sandbox._api import Api, ApiError
from extender.sandbox._device_plugin import DevicePlugin, cards_wanted, gpu_node
from extender.sandbox._errors import SandboxError
from extender.sandbox._narrator import Narrator
from extender.sandbox._relay import PodListHolder
from extender.sandbox._sandbox import Sandbox
from extender.sandbox._wait import wait_until

_POLICY = """\
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: one-broker-per-node
  plugin: GroupCap
  match: {podSelector: {matchLabels: {role: broker}}}
  args: {max: 1}
- name: gentle-start
  plugin: StartupThrottle
  match: {podSelector: {matchLabels: {start: gentle}}}
  args: {max: 2}
- name: gpu
  plugin: GPUShare
  shortlist: 1
  match: {nodeSelector: {matchLabels: {gpu: "on"}}}
- name: make-room
  plugin: ResourceFit
  match: {podSelector: {matchLabels: {size: large}}}
  move: true
"""
_CROWD = 20
_STARTUP_SECONDS = 2
_SHARES = {"chat": 60, "embed": 40, "speech": 70, "notebook": 30}  # percent of a card


def run_demo(*, keep: bool) -> None:
    with Sandbox() as sandbox, PodListHolder(sandbox) as relay:
        story = _Story(sandbox, relay)
        story.introduction()
        story.gate()
        story.orphan()
        story.stampede()
        story.gpus()
        story.move()
        story.ending(keep)


class _Story:
    def __init__(self, sandbox: Sandbox, relay: PodListHolder) -> None:
        self._sandbox, self._api, self._relay = sandbox, sandbox.api, relay
        self._tell = Narrator()
        self._kubelet = _Kubelet(sandbox.api)
        self._device_plugin = DevicePlugin(sandbox.api)
        self._lines_read = 0

    def introduction(self) -> None:
        major, minor = self._sandbox.version
        self._tell.heading(f"kube-extender on Kubernetes {major}.{minor}")
        self._tell.say(
            "etcd, kube-apiserver and kube-scheduler are real, and so are the extender's log lines "
            "below. The nodes exist only as objects. This is the policy:"
        )
        self._tell.verbatim(_POLICY, "dim")

    def gate(self) -> None:
        self._tell.heading("1. No answer from half a view")
        self._tell.say(
            "broker-0 runs on worker-1, the roomier of two nodes. The extender starts, but its "
            "list of pods is held up, so worker-1 looks empty. Just then kube-scheduler asks where "
            "broker-1 may go."
        )
        self._api.create_all([node("worker-1", cpu=16, memory="64Gi"), node("worker-2", cpu=8)])
        self._api.create(_broker("broker-0", "worker-1"))
        self._extender = self._sandbox.start_extender(
            "--sync-timeout=9s", policy=_POLICY, kubeconfig=self._relay.kubeconfig(), wait=False
        ).wait_listening()
        settings = scheduler_config(unadvertised=GPUShare.unadvertised_resources)
        self._sandbox.start_scheduler(self._extender, config={"profiles": settings["profiles"]})
        self._api.create(_broker("broker-1"))
        self._show_log_until('"Held request at the gate"')
        self._tell.say("The filter call waits. Now the list arrives.")
        self._relay.release()
        self._show_placement("broker-1", "worker-2")

    def orphan(self) -> None:
        self._tell.heading("2. A pod that arrives before its node")
        self._tell.say("broker-2 is bound to worker-3, a node that the extender has not seen.")
        self._api.create(_broker("broker-2", "worker-3"))
        self._show_log_until('"Parked orphan pod"', "broker-2")
        self._tell.say("worker-3 appears, and broker-2 counts there from the first moment.")
        self._api.create(node("worker-3", cpu=12, memory="48Gi"))
        self._show_log_until('"Adopted orphan pod"', "broker-2")
        self._tell.say("So there is no place for broker-3...")
        self._api.create(_broker("broker-3"))
        self._show_log_until('"Refused pod"', "broker-3")
        message = wait_until(lambda: self._api.scheduling_message("broker-3"), "a refusal")
        self._tell.result(f"broker-3 is Pending: {message.partition('. ')[0]}")
        self._tell.say("...until a large new node joins.")
        self._api.create(node("worker-4", cpu=96, memory="384Gi"))
        self._show_placement("broker-3", "worker-4")

    def stampede(self) -> None:
        self._tell.heading("3. A stampede")
        self._tell.say(
            f"{_CROWD} pods arrive at once, and each takes {_STARTUP_SECONDS} s to become Ready. "
            "No rule matches them, and kube-scheduler favours the emptiest node. "
            "The most that were starting together:"
        )
        self._release_crowd("rush", {})
        self._api.delete_all("Pod", labels="crowd=rush")
        self._tell.say("The same pods with the label start=gentle, which StartupThrottle matches:")
        self._release_crowd("gentle", {"start": "gentle"})
        self._tell.say("Those that found no free slot waited for one. One of them, from the log:")
        lines = self._extender.log.splitlines()
        refusal = self._extender.wait_for_log('"Refused pod"', "default/gentle-")
        subject = next(field for field in refusal.split() if field.startswith("pod="))
        history = [line for line in lines if subject in line]
        for line in (history[0], history[-1]):
            self._tell.log_line(line)
        self._lines_read = len(lines)

    def gpus(self) -> None:
        self._tell.heading("4. Sharing GPUs")
        self._tell.say(
            "gpu-1 and gpu-2 join with two cards each. The cards are made up, and a stand-in plays "
            f"HAMi's device plugin. {len(_SHARES)} pods ask for part of a card, and are given:"
        )
        taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
        for name in "gpu-1", "gpu-2":
            self._api.create(gpu_node(name, 2, taints=taints))
            self._extender.wait_for_log('"Registered node"', name)
        for name, percent in _SHARES.items():
            self._start_gpu_pod(name, 1, percent)
        self._tell.say("They fill the cards of one node, so a job that needs two whole ones fits.")
        self._start_gpu_pod("train", 2, 100)
        self._tell.say("Now every card is full, though kube-scheduler still counts free GPU slots.")
        self._api.create(_gpu_pod("late", 1, 30))
        self._tell.log_line(self._extender.wait_for_log('"Refused pod"', "default/late"))
        self._tell.say("notebook ends, and late gets its share.")
        self._api.set_finished("notebook")
        self._show_grants("late")
        self._lines_read = len(self._extender.log.splitlines())

    def move(self) -> None:
        self._tell.heading("5. Making room by a move")
        self._tell.say(
            "pool-1 and pool-2 have 8 CPUs each, and each runs a replica of web that takes 3. "
            "A stand-in plays web's controller. A large pod needs a whole node."
        )
        pool, taints = {"pool": "shared"}, [{"key": "pool", "effect": "NoSchedule"}]
        self._api.create_all(node(f"pool-{n}", labels=pool, taints=taints) for n in (1, 2))
        owner = self._api.create(_replica_set("web", 2))
        for n in 1, 2:
            self._api.create(_replica(owner, f"web-{n}", f"pool-{n}"))
            self._api.set_ready(f"web-{n}")
        self._api.create(_pool_pod("large", 8, {"size": "large"}))
        self._tell.log_line(self._extender.wait_for_log('"Planned moves"'))
        self._tell.say("Both places are held, and only then is the replica evicted.")
        self._tell.log_line(self._extender.wait_for_log('"Evicted pod to move it"'))
        self._api.create(_replica(owner, "web-3"))

        def all_running() -> list[Manifest]:
            pods = self._kubelet.step("pool=shared")
            return pods if all(map(_is_running, pods)) else []

        pods = wait_until(all_running, "the move to end", timeout=60)
        self._tell.log_line(self._extender.wait_for_log('"Moved pod"'))
        places = (f"{each['metadata']['name']} is on {each['spec']['nodeName']}" for each in pods)
        self._tell.result(", ".join(places))
        self._lines_read = len(self._extender.log.splitlines())

    def ending(self, keep: bool) -> None:
        if not keep:
            self._tell.say("That is all. To play with this cluster yourself: extender demo --keep")
            return
        self._tell.heading("The cluster is yours until Ctrl-C")
        self._tell.say("In another terminal, try this. The extender's log continues here.")
        path = f"{self._sandbox.kubectl.parent}:{Path(sys.executable).parent}"
        overrides = f'{{"spec": {{"schedulerName": "{SCHEDULER_NAME}"}}}}'
        self._tell.verbatim(
            f"export KUBECONFIG={shlex.quote(str(self._sandbox.kubeconfig))}\n"
            f'export PATH={shlex.quote(path)}:"$PATH"\n'
            "kubectl get pods -o wide\n"
            f"kubectl run broker-4 --image=none -l role=broker --overrides='{overrides}'\n"
            f"extender explain default/broker-4 --server {self._extender.url}\n"
            "kubectl delete pod broker-0\n"
            f"extender status --server {self._extender.url}\n\n"
        )
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                self._kubelet.step()
                self._device_plugin.step()
                self._show_log()
                time.sleep(0.25)

    def _release_crowd(self, name: str, labels: dict[str, str]) -> None:
        labels = {"crowd": name, **labels}
        nodes = [item["metadata"]["name"] for item in self._api.list("Node")]
        peak: Counter[str] = Counter()
        started = time.monotonic()
        self._api.create_all(
            pod(f"{name}-{i}", labels=labels, requests={"cpu": "250m"}) for i in range(_CROWD)
        )

        def all_ready() -> bool:
            nonlocal peak
            pods = self._kubelet.step(f"crowd={name}")
            peak |= Counter(p["spec"].get("nodeName") for p in pods if not _is_running(p))
            return all(map(_is_running, pods))

        wait_until(all_ready, "the pods to become Ready", timeout=90, interval=0.1)
        self._tell.bars({name: peak[name] for name in nodes})
        most, elapsed = max(peak[name] for name in nodes), time.monotonic() - started
        self._tell.result(f"at most {most} starting on one node; all Ready after {elapsed:.0f} s")

    def _start_gpu_pod(self, name: str, cards: int, percent: int) -> None:
        self._api.create(_gpu_pod(name, cards, percent))
        self._show_grants(name)

    def _show_grants(self, name: str) -> None:
        def granted() -> bool:
            self._device_plugin.step()
            return name in self._device_plugin.grants

        wait_until(granted, f"{name} to get its cards", timeout=60)
        grants = self._device_plugin.grants[name]["main"]
        cards = " and ".join(grant.uuid for grant in grants)
        self._tell.result(f"{name}: {grants[0].memory} MiB and {grants[0].cores}% of {cards}")

    def _show_placement(self, name: str, expected: str) -> None:
        self._show_log_until('"Bound pod"', name)
        if (actual := self._api.node_of(name)) != expected:
            raise SandboxError(f"{name} went to {actual}, where {expected} was the only right node")
        self._tell.result(f"{name} is on {actual}, the only node without a broker")

    def _show_log_until(self, *fragments: str) -> None:
        self._extender.wait_for_log(*fragments)
        self._show_log()

    def _show_log(self) -> None:
        *complete, _ = self._extender.log.split("\n")
        for line in complete[self._lines_read :]:
            self._tell.log_line(line)
        self._lines_read = len(complete)


class _Kubelet:
    """Stands in for every node's kubelet: it starts bound pods, and ends deleted ones."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._first_seen: dict[str, float] = {}

    def step(self, labels: str = "") -> list[Manifest]:
        """Returns the pods as they were before this step."""
        pods, now = self._api.list("Pod", labels=labels), time.monotonic()
        for item in pods:
            meta = item["metadata"]
            with contextlib.suppress(ApiError):  # Someone may have deleted it since.
                if "deletionTimestamp" in meta:
                    self._api.delete("Pod", meta["name"], meta["namespace"])
                elif cards_wanted(item):
                    continue  # The device plugin's stand-in starts it.
                elif "nodeName" in item["spec"] and item["status"]["phase"] == "Pending":
                    since = self._first_seen.setdefault(meta["uid"], now)
                    if now - since >= _STARTUP_SECONDS:
                        self._api.set_ready(meta["name"], meta["namespace"])
        return pods


def _is_running(item: Manifest) -> bool:
    return bool(item["status"]["phase"] == "Running")


def _broker(name: str, on: str | None = None) -> Manifest:
    return pod(name, node=on, labels={"role": "broker"}, requests={"cpu": 4, "memory": "16Gi"})


def _pool_pod(name: str, cpus: int, labels: dict[str, str], on: str | None = None) -> Manifest:
    pool = {"pool": "shared"}
    return pod(
        name,
        node=on,
        labels=labels | pool,
        requests={"cpu": cpus},
        nodeSelector=pool,
        tolerations=[{"key": "pool", "operator": "Exists"}],
    )


def _replica_set(name: str, replicas: int) -> Manifest:
    like = _pool_pod(name, 3, {"app": name})
    labels = like["metadata"]["labels"]
    template = {"metadata": {"labels": labels}, "spec": like["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}, "spec": spec}


def _replica(owner: Manifest, name: str, on: str | None = None) -> Manifest:
    identity = {field: owner["metadata"][field] for field in ("name", "uid")}
    replica = _pool_pod(name, 3, {"app": identity["name"]}, on)
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True, **identity}
    replica["metadata"]["ownerReferences"] = [reference]
    return replica


def _gpu_pod(name: str, cards: int, percent: int) -> Manifest:
    share = dict.fromkeys(("nvidia.com/gpumem-percentage", "nvidia.com/gpucores"), percent)
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    return pod(name, limits={"nvidia.com/gpu": cards, **share}, tolerations=tolerations)
