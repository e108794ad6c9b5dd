"""One run: start everything, churn under faults, let it go quiet, and check."""

import itertools
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from extender.sandbox import wait_until
from tests.soak import checker
from tests.soak.deployment import MAX_STALENESS, Replica, Witness
from tests.soak.faults import PATIENCE, Faults, schedule
from tests.soak.history import Recorder
from tests.soak.workload import WORKER_CAPS, Churn, rules
from tests.support.cluster import ROOM_RULES
from tests.support.proxy import Proxy
from tests.support.replicas import PLAN, REPLICA_RULES, create_policy, edit_policy
from tests.support.sandbox import Sandbox

MUTATIONS = Path(__file__).with_name("mutations")
_API_SERVER_FLAGS = [
    "--etcd-compaction-interval=15s",
    "--disable-admission-plugins=StorageObjectInUseProtection",  # no controller would release them
]
_GPU_RULES = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
    {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list", "watch"]},
]
_SETTLING = 90
_TOLD = (
    "Caught up as binder",
    "afterExpiry=true",
    "Inherited reservation",
    "Binder lease went back",
    "Storage may have gone back",
    "Reloaded credentials",
    "Closed the gate",
    "Refused bind",
    "Released reservation",
    "Woke pod",
)


@dataclass
class Report:
    faults: Counter
    binds: int
    figures: dict[str, object]
    violations: dict[str, list[str]]  # by property

    @property
    def passed(self):
        return not any(self.violations.values())


def run(*, seed, faults, binds, only=None, mutation=None, say=print):
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(api_server_flags=_API_SERVER_FLAGS))
        proxies = [stack.enter_context(Proxy(sandbox)) for _ in range(2)]
        soak, report = Soak(sandbox, seed, say), None
        try:
            soak.start(proxies, ["--plugin", MUTATIONS / f"{mutation}.py"] if mutation else [])
            soak.inject(faults, binds, only)
            soak.go_quiet()
            report = soak.check()
            return report
        finally:
            soak.stop()
            if not (report and report.passed):
                say(f"The logs and the history are in {soak.keep_evidence()}")


class Soak:
    def __init__(self, sandbox, seed, say):
        self._sandbox, self._seed, self._say = sandbox, seed, say
        self._witness = witness = Witness(sandbox)
        self._api, self._recorder = witness.api, Recorder(witness, self._spawn)
        self._churn = Churn(self._api, self._recorder, seed)
        self._quiet, self._over = threading.Event(), threading.Event()
        self._injected, self._memory, self._errors = Counter(), [], []
        self._replicas, self._until_over = [], []
        self._started = time.monotonic()

    def start(self, proxies, flags):
        self._recorder.start()
        create_policy(self._api, rules(WORKER_CAPS[0]))
        token = self._sandbox.create_user("replica", [*REPLICA_RULES, *ROOM_RULES, *_GPU_RULES])
        for name, proxy in zip("ab", proxies, strict=True):
            self._replicas.append(replica := Replica(name, self._sandbox, proxy, token, flags))
            self._until_over.append(self._spawn(replica.run_kubelet, self._over))
        self._churn.populate()

    def inject(self, faults, binds, only):
        """Faults come in overlapping volleys, each when the binds have kept pace with them."""
        self._until_over.append(self._spawn(self._churn.churn_pods, self._quiet, self._over))
        nodes = self._spawn(self._churn.churn_nodes, self._quiet)
        injector = Faults(self._sandbox, self._witness, self._replicas, self._recorder, self._churn)
        dice = random.Random(self._seed)
        names = itertools.islice(itertools.repeat(only) if only else schedule(dice), faults)
        running = []
        share = binds / (faults + 1)
        while volley := list(itertools.islice(names, 1 if only else dice.randint(4, 8))):
            self._await_binds(share * (self._injected.total() + 1))
            for name in volley:
                self._injected[name] += 1
                elapsed = time.monotonic() - self._started
                progress = f"{self._churn.replaced:6} binds {self._memory[-1]:6.1f} MiB"
                self._say(f"{elapsed:4.0f}s {progress}  {name}")
                running.append(self._spawn(getattr(injector, name), random.Random(dice.random())))
                time.sleep(dice.uniform(0, 0.6))
            if only:
                running.pop().join()
        for thread in running:
            thread.join()
        self._await_binds(binds)
        with suppress(TimeoutError):  # so that even the shortest run has a move
            wait_until(lambda: self._churn.breaches.ended, timeout=_SETTLING, interval=0.5)
        self._quiet.set()
        nodes.join()

    def go_quiet(self):
        """End with room that only the extender knows of, in a cluster where nothing else moves.

        One rule goes too, and its marks must follow.
        """
        self._settle()
        edit_policy(self._api, rules(final_cap := max(WORKER_CAPS) + 1, scale_up=False))
        wait_until(
            lambda: self._recorder.current("Plan")[PLAN].caps["worker"].max == final_cap,
            "the last plan",
            timeout=PATIENCE,
        )
        self._settle()

    def check(self):
        wait_until(self._recorder.is_complete, "the history to reach the present", interval=0.5)
        self._raise_errors()
        history, elapsed = self._recorder.history(), time.monotonic() - self._started
        caches, reservations = self._check_replicas()
        waits = checker.waits_with_room(history)
        binds, last_slots = checker.bind_counts(history)
        evictions = checker.evictions(history, MAX_STALENESS)
        gpu_binds, moves = checker.gpu_binds(history), checker.moves(history)
        node_requests, churn = checker.node_requests(history), self._churn
        unrepaired = [f"{name} was never moved" for name in churn.breaches.pods()]
        volumes = {c.name for c in history if c.kind == "Claim" and c.state and c.state.bound}
        logs = "".join(replica.log for replica in self._replicas)
        figures = {
            "duration": f"{elapsed:.0f}s",
            "changes in the history": len(history),
            "binds that took a last slot": last_slots,
            "volumes provisioned": len(volumes),
            "evictions": len(evictions),
            "binds with a card": len(gpu_binds),
            "moves": len(moves),
            "placeholders": len(node_requests),
            "nodes added": len(churn.elastic.autoscaler.added),
            "nodes removed": churn.elastic.removed,
            "plan versions": self._recorder.current("Plan")[PLAN].version,
            "longest wait with room": f"{max(waits.values()):.0f}s",
            "MiB in each quarter": ", ".join(f"{m:.1f}" for m in checker.quarters(self._memory)),
            "leaders that gave way": sum(replica.gave_way for replica in self._replicas),
            **{f"log lines with {text!r}": logs.count(text) for text in _TOLD},
        }
        violations = {
            "no bind broke a cap": checker.broken_caps(history, MAX_STALENESS),
            "no pod with room stayed pending": checker.stranded_pods(history, waits),
            "no pod was pinned where it is refused": checker.pinned_where_refused(history),
            "no eviction was needless": [fault for fault in evictions if fault],
            "no card or quota was overcommitted": [*filter(None, gpu_binds), *churn.rejections],
            "no move was in vain": [*filter(None, moves), *unrepaired],
            "no node was asked for in vain": [*filter(None, node_requests)],
            "no mark outlived its reason": self._leftovers(),
            "each cache equals a fresh list": caches,
            "no reservation or hold leaked": reservations,
            "memory is flat": checker.memory_growth(self._memory, binds),
            "no extender crashed": [crash for each in self._replicas for crash in each.crashes],
        }
        return Report(self._injected, binds, figures, violations)

    def stop(self):
        self._quiet.set()
        self._over.set()
        for thread in self._until_over:
            thread.join(PATIENCE)

    def keep_evidence(self):
        directory = Path(tempfile.mkdtemp(prefix="extender-soak-"))
        for log in self._sandbox.directory.glob("*.log"):
            shutil.copy(log, directory)
        (directory / "history").write_text("".join(f"{c}\n" for c in self._recorder.history()))
        return directory

    def _await_binds(self, count):
        """A slow machine may take its time, but binding must not stop."""

        def progressed(since):
            self._raise_errors()
            return self._churn.replaced > since

        while (so_far := self._churn.replaced) < count:
            wait_until(partial(progressed, so_far), "another bind", timeout=PATIENCE, interval=0.2)
        self._memory.append(self._replicas[0].resident_mib())

    def _settle(self):
        """Give the replicas time to converge. If they do not, `check` says what is wrong."""

        def settled():
            return (
                self._churn.is_at_rest()
                and all(replica.extender.ready for replica in self._replicas)
                and not any(self._check_replicas())
                and self._recorder.is_complete()
                and not self._leftovers()
                and not checker.Cluster.after(self._recorder.history()).pending_with_room()
            )

        with suppress(TimeoutError):
            wait_until(settled, timeout=_SETTLING, interval=1)

    def _leftovers(self):
        return checker.leftovers(
            self._recorder.current("Pod"), self._recorder.current("Plan")[PLAN]
        )

    def _check_replicas(self):
        pods, nodes, plans = map(self._recorder.fresh_list, ("Pod", "Node", "Plan"))
        caches, reservations = [], []
        for replica in self._replicas:
            status = replica.extender.status(pods=True)
            differences = checker.cache_differences(status, pods, nodes, plans[PLAN])
            caches += [f"{replica.name}: {text}" for text in differences]
            reservations += [f"{replica.name}: {t}" for t in checker.leaked_reservations(status)]
        return caches, reservations

    def _spawn(self, function, *args):
        def guarded():
            try:
                function(*args)
            except Exception as error:
                self._errors.append(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _raise_errors(self):
        if self._errors:
            raise self._errors[0]
