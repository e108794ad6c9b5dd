"""The properties. Each eviction, move and new node opens a debt, which a pod pays by landing."""

import json
from collections import Counter
from dataclasses import dataclass, field
from unittest.mock import patch

from tests.support.toy.facts import PLACEHOLDER
from tests.support.toy.virtual_time import now

EVICTING, MOVING = "kube-extender/evicting", "kube-extender/moving-to"
_LANDING = 25  # seconds: two of kube-scheduler's backoffs, and some slack
_FAILOVER = 15
_MOVE_REST = 600
_LAG = 3  # what has happened since may not have reached the extender
_IN_FLIGHT = 0.1
_VOLUME = 10


@dataclass(eq=False)
class Debt:
    kind: str
    node: str
    role: str
    priority: int
    debtor: str = ""  # the UID of the pod that must land, once it exists
    victims: set[str] = field(default_factory=set)  # those that have yet to end
    predecessor: object = None
    since: float = field(default_factory=now)
    excuse: str = ""


class Judge:
    def __init__(self, cluster, say):
        self.counts, self.faults, self.debts = Counter(), [], []
        self.active_at = 0
        self._cluster, self._say = cluster, say
        self._policies = []  # each with the time at which it came into force
        self._moved_at, self._unready_at = {}, {}  # by a successor's UID, and by app
        self._upset = 0, ""  # until when it excuses new debts too
        self._paused_until = 0
        cluster.observers.append(self._on_pod)
        cluster.server.on_eviction = lambda pod: self._on_eviction(
            cluster.find(pod["metadata"]["uid"])
        )

    @property
    def rules(self):
        return self._policies[-1][1]

    def fault(self, text):
        self.faults.append(f"at {now():.0f}s, {text}")
        self._say(f"FAULT: {text}")

    # What happens outside.

    def note_policy(self, rules):
        before = {
            rule["name"]: rule.get("args", {}).get("max", 0)
            for _, each in self._policies
            for rule in each
        }
        if any(rule.get("args", {}).get("max", 0) < before.get(rule["name"], 0) for rule in rules):
            self.excuse_all("a cap was lowered", _IN_FLIGHT)
        self._policies.append((now(), rules))

    def note_failover(self):
        self._paused_until = now() + _FAILOVER
        self.counts["failovers"] += 1
        for kind in {debt.kind for debt in self.debts}:
            self.counts[f"failovers during {kind}"] += 1

    def excuse_all(self, excuse, unnoticed_for=_LAG):
        self._upset = now() + unnoticed_for, excuse
        for debt in self.debts:
            debt.excuse = excuse

    def excuse_app(self, app):
        """Its owner has scaled it, or changed its template."""
        self._unready_at[app] = now()
        for debt in self.debts:
            if debt.predecessor and debt.predecessor.app == app:
                debt.excuse = "a workload was edited in mid-move"
                self._excuse_waiting(debt.excuse)

    # What the extender causes.

    def note_preemption(self, pod, node, victims, proposed):
        self.counts["preemptions by kube-scheduler"] += 1
        budgets = self._cluster.server.objects["poddisruptionbudgets"]
        added = Counter(
            p.app for p in victims if p.uid not in proposed and p.ready and not p.terminating
        )
        for app, number in added.items():
            self.counts["victims added to a preemption"] += number
            is_known = now() - self._unready_at.get(app, 0) > _LAG
            if (
                is_known
                and app in budgets
                and number > budgets[app]["status"]["disruptionsAllowed"]
            ):
                self.fault(f"a victim was added past the budget of {app}")
        for debt in self.debts:
            if pod.priority > debt.priority and (debt.node == node or debt.role == pod.role):
                debt.excuse = "kube-scheduler preempted for a pod of higher priority"

    def note_new_node(self, node, placeholder):
        name = placeholder.annotations[f"{PLACEHOLDER}-for"].partition("/")[2]
        self.counts["new nodes"] += 1
        if (pod := self._cluster.pods.get(name)) and not pod.node:
            self._open(Debt("a scale-up", node, pod.role, pod.priority, pod.uid))

    def _on_eviction(self, victim):
        self._say(f"evicted {victim.name} from {victim.node}")
        for pod in self._cluster.pending():
            plan = json.loads(pod.annotations.get(EVICTING, "{}"))
            if victim.uid in plan.get("victims", ()) and not self._plan_to_move(victim):
                self._on_victim(victim, pod, plan["node"], "an eviction", plan["victims"])
                if victim.priority >= pod.priority:
                    self.fault(f"{victim.name} was evicted for {pod.name}, which is no higher")
                return
        if found := self._plan_to_move(victim):
            self._on_move(victim, *found)
        elif now() - self.active_at > _LAG:  # or its preemptor has only just gone
            self.fault(f"{victim.name} was evicted for nobody")

    def _plan_to_move(self, victim):
        notes = self._cluster.server.objects["leases"]["binder"]["metadata"]["annotations"]
        plans = json.loads(notes.get("kube-extender/moves", "{}")).get("plans", ())
        found = ((p, m) for p in plans for m in p["moves"] if m["uid"] == victim.uid)
        return next(found, None)

    def _on_move(self, victim, plan, move):
        self.counts[f"moves for {plan['purpose']}"] += 1
        self.counts["moves of pods with cards"] += bool(victim.cards)
        self.counts["moves of pods with volumes"] += bool(victim.claim)
        is_resting = now() - self._moved_at.get(victim.uid, -_MOVE_REST) < _MOVE_REST
        if is_resting and plan["purpose"] != "rollout":
            self.fault(f"{victim.name} was moved again")
        if victim.annotations.get("kube-extender/movable") == "false":
            self.fault(f"{victim.name} was moved, though it is pinned")
        if waiting := self._cluster.find(plan.get("waitingUid", "")):
            self._on_victim(victim, waiting, plan["node"], "moves", plan["victims"])
            if victim.priority > waiting.priority:
                self.fault(f"{victim.name} was moved for {waiting.name}, which is lower")
        if plan["purpose"] == "rollout":
            return
        siblings = [p for p in self._cluster.pods.values() if p.app == victim.app]
        is_known = now() - self._unready_at.get(victim.app, 0) > _LAG
        if is_known and not all(pod.ready or pod.terminating for pod in siblings):
            self.fault(f"{victim.name} was moved while a sibling was not Ready")
        debt = Debt("a move", move["node"], victim.role, victim.priority, "", {victim.uid}, victim)
        debt.excuse = "" if is_known else "its workload had only just changed"
        self._open(debt)

    def _on_victim(self, victim, pod, node, kind, planned):
        self.counts["evictions"] += kind == "an eviction"
        self.counts["evictions for cards"] += kind == "an eviction" and bool(pod.gpu_memory)
        for debt in self.debts:
            if self._may_take_room(pod, debt):
                debt.excuse = "a pod of higher priority took the room"
        own = [d for d in self.debts if d.debtor == pod.uid and d.kind in ("an eviction", "moves")]
        for debt in own:
            if debt.node == node and debt.victims:
                debt.victims |= set(filter(self._cluster.find, planned))
                return
            self._default(debt, f"{victim.name} had to go for it too")
        self.counts["evictions beside another's"] += any(
            d.kind == "an eviction" for d in self.debts
        )
        victims = set(filter(self._cluster.find, planned))
        self._open(Debt(kind, node, pod.role, pod.priority, pod.uid, victims))

    def _open(self, debt):
        if now() < self._upset[0]:
            debt.excuse = self._upset[1]
        self.debts.append(debt)

    # How the debts end.

    def _on_pod(self, old, new):
        pod = new or old
        if not (old and new) or (old.node, old.terminating) != (new.node, new.terminating):
            self.active_at = now()
            state = "terminating" if pod.terminating else f"on {pod.node or 'no node'}"
            self._say(f"{pod.name} is {state if new else 'gone'} {pod.cards or ''}")
            if not (new and new.node) or new.terminating:
                self._unready_at[pod.app] = now()
        if new is None:
            self._on_gone(old)
        elif old is None:
            self._on_created(new)
        elif new.node and not old.node:
            self._on_bind(new)
        if new and "kube-extender/protected" in new.annotations.keys() - (old or new).annotations:
            self.counts["marks"] += 1

    def _on_created(self, pod):
        for debt in self.debts:
            before = debt.predecessor
            is_sibling = before and not debt.debtor and before.owner == pod.owner
            if is_sibling and (not pod.claim or pod.name == before.name):
                debt.debtor, debt.since = pod.uid, now()
                return

    def _on_gone(self, pod):
        for debt in list(self.debts):
            if pod.uid in debt.victims:
                debt.victims.remove(pod.uid)
                debt.since = now()
            if debt.debtor == pod.uid:
                self.debts.remove(debt)
                if debt.predecessor:
                    self._excuse_waiting("a successor was deleted")

    def _on_bind(self, pod):
        cluster = self._cluster
        self.counts["binds"] += 1
        self.counts["binds with cards"] += bool(pod.cards)
        self.counts["binds with volumes"] += bool(pod.claim)
        if pod.node in cluster.nodes:
            broken = [cluster.broken(pod, pod.node, rules) for rules in self._recent_policies()]
            if all(broken):
                self.fault(f"{pod.name} was bound to {pod.node} against rule {broken[0][0]}")
        for debt in list(self.debts):
            if debt.predecessor and debt.debtor == pod.uid and debt.node != pod.node:
                self._default(debt, f"it was bound to {pod.node}")
            elif debt.debtor == pod.uid or (debt.kind, debt.node) == ("a scale-up", pod.node):
                self.debts.remove(debt)
                self.counts[f"landings after {debt.kind}"] += 1
                if debt.predecessor:
                    self._moved_at[pod.uid] = now()
            elif self._may_take_room(pod, debt):
                debt.excuse = "a pod of higher priority took the room"
            elif not debt.victims and debt.kind != "a scale-up" and self._took_room(pod, debt):
                self._default(debt, f"{pod.name} took the room")

    def _took_room(self, pod, debt):
        cluster, debtor = self._cluster, self._cluster.find(debt.debtor)
        if debtor is None or cluster.has_room(debtor, self.rules):
            return False
        with patch.dict(cluster.pods, {pod.name: pod._replace(node="")}):
            return cluster.has_room(debtor, self.rules)

    def _may_take_room(self, pod, debt):
        """A hold that a new binder has inherited from a pod's annotation yields to priority."""
        is_inherited = debt.kind == "an eviction" and self._paused_until
        return is_inherited and pod.priority > debt.priority and pod.role == debt.role

    def _recent_policies(self):
        for since, rules in reversed(self._policies):
            yield rules
            if since < now() - _LAG:
                return

    def review(self):
        for debt in list(self.debts):
            victims = list(filter(None, map(self._cluster.find, debt.victims)))
            if any(each.terminating for each in victims):
                debt.since = now()
            elif victims:  # the rest of a plan may be dropped, if it says why
                if now() > debt.since + 100:
                    self._default(debt, f"{victims[0].name} never followed")
            elif now() > max(debt.since, self._paused_until) + _LANDING + _VOLUME * (
                debt.role == "store"
            ):
                self._default(debt, "it did not land")

    def _excuse_waiting(self, excuse):
        for debt in self.debts:
            debt.excuse = debt.excuse or (excuse if debt.kind == "moves" else "")

    def _default(self, debt, how):
        self.debts.remove(debt)
        if debt.excuse:
            self.counts[f"excused, as {debt.excuse}"] += 1
        else:
            self.fault(f"{debt.kind} in vain: {debt.debtor} was to land on {debt.node}, but {how}")
