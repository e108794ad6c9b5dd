"""The properties. Nothing here is imported from the extender: it counts for itself.

Each check returns what it found wrong, as sentences.
"""

from collections import Counter, defaultdict
from math import inf
from statistics import median

from tests.soak.history import ERA, PLACEHOLDER

# Faults stop all scheduling for a while, so this is long. kube-scheduler's own retry of a
# forgotten pod takes five minutes, and cannot hide one.
MAX_WAIT_WITH_ROOM = 150
GPU_QUOTA_MIB = 50_000
MAX_DELAY = 30  # between a decision and its write, which is more than any pause
MAX_GROWTH_MIB = 4
# A shorter run ends while bounded caches are still filling, so it can show only a gross leak.
FULL_RUN_BINDS, SHORT_RUN_GROWTH_MIB = 10_000, 16


class Cluster:
    """The cluster at one revision of its history."""

    def __init__(self):
        self.pods, self.claims, self.nodes = {}, {}, {}
        self.plans = []  # each with the time at which it was published
        self._counts = defaultdict(Counter)  # by role and group, then by node

    @classmethod
    def after(cls, history):
        cluster = cls()
        for change in history:
            cluster.apply(change)
        return cluster

    def apply(self, change):
        if change.kind == "Plan":
            self.plans.append((change.time, change.state))
            return
        objects = {"Pod": self.pods, "Claim": self.claims, "Node": self.nodes}[change.kind]
        old = objects.pop(change.name, None)
        if change.state:
            objects[change.name] = change.state
        if change.kind == "Pod":
            for pod, step in (old, -1), (change.state, 1):
                if pod and pod.node:
                    self._counts[pod.role, pod.group][pod.node] += step

    def binds(self, change):
        """Whether this change, not yet applied, is a pending pod getting its node."""
        old = self.pods.get(change.name) if change.kind == "Pod" else None
        return bool(old and not old.node and change.state and change.state.node)

    def count(self, pod, node, cap):
        counts = self._counts[pod.role, pod.group]
        if not cap.per_zone:
            return counts[node]
        zone = self.nodes[node].zone
        return sum(counts[name] for name, other in self.nodes.items() if other.zone == zone)

    def loosest_cap(self, pod, since):
        """Of the plans that have been current at any time since then."""
        caps = []
        for published, plan in reversed(self.plans):
            caps.append(plan.caps.get(pod.role))
            if published <= since:
                break
        return None if None in caps else max(caps)

    def cap(self, pod):
        return self.plans[-1][1].caps.get(pod.role)

    def pinned_node(self, pod):
        """The node in whose zone its volume is, or is being made."""
        claim = self.claims.get(pod.claim)
        return claim.node if claim and claim.node in self.nodes else None

    def open_nodes(self, pod):
        """Those that it could go to, if no cap were reached."""
        cap, pinned = self.cap(pod), self.pinned_node(pod)
        return (
            name
            for name, node in self.nodes.items()
            if node.pool == pod.pool
            if not node.cordoned and (node.zone or not (cap and cap.per_zone))
            if pinned is None or node.zone == self.nodes[pinned].zone
        )

    def has_room(self, pod):
        """Room that an eviction or a new node would make counts too."""
        if not self.plans or pod.role == PLACEHOLDER:
            return False
        if pod.gpu_memory:
            cards = (card for name in self.open_nodes(pod) for card in self.nodes[name].cards)
            return any(not self.overcommitted(pod, *card) for card in cards)
        cap = self.cap(pod)
        if cap and cap.scale_up:
            return True
        if cap and cap.preempt and any(_may_evict(pod, other) for other in self.pods.values()):
            return True
        return any(
            cap is None or self.count(pod, name, cap) < cap.max for name in self.open_nodes(pod)
        )

    def overcommitted(self, pod, card, size):
        """What the pod would overcommit on that card, or None."""
        others = [each for each in self.pods.values() if each.node and each.gpu_memory]
        if pod.gpu_memory + sum(each.gpu_memory for each in others if each.card == card) > size:
            return f"the card {card}"
        is_over = pod.gpu_memory + sum(each.gpu_memory for each in others) > GPU_QUOTA_MIB
        return "the quota" if is_over else None

    def is_short_of_slots(self, pod):
        """Whether the free slots are no more than the pending pods that may come before it."""
        cap = self.cap(pod)
        domains = {self.nodes[n].zone if cap.per_zone else n: n for n in self.open_nodes(pod)}
        free = sum(max(0, cap.max - self.count(pod, name, cap)) for name in domains.values())
        return free <= sum(
            other.priority >= pod.priority or bool(other.victims)
            for other in self.pods.values()
            if other.role == pod.role and not other.node and other.uid != pod.uid
        )

    def pending_with_room(self):
        return [name for name, pod in self.pods.items() if not pod.node and self.has_room(pod)]


def _may_evict(pod, other):
    lower = other.role == pod.role and other.priority < pod.priority
    return lower and other.node and not other.guarded


def bind_counts(history):
    """All binds, and those that took the last slot under a cap: the ones that put it to a test."""
    cluster, binds, last_slots = Cluster(), 0, 0
    for change in history:
        if cluster.binds(change):
            binds += 1
            if cap := cluster.loosest_cap(pod := change.state, change.time):
                last_slots += cluster.count(pod, pod.node, cap) + 1 == cap.max
        cluster.apply(change)
    return binds, last_slots


def broken_caps(history, max_staleness):
    """A bind is judged after its pod was created, by a plan read at most `max_staleness` before."""
    cluster, broken = Cluster(), []
    for change in history:
        if cluster.binds(change):
            pod = change.state
            cap = cluster.loosest_cap(pod, since=pod.created - max_staleness)
            if cap and (count := cluster.count(pod, pod.node, cap)) >= cap.max:
                broken.append(
                    f"revision {change.revision}: {change.name} was bound to {pod.node}, "
                    f"where its group had {count} of {cap.max}"
                )
        cluster.apply(change)
    return broken


def gpu_binds(history):
    """For every bind of a GPU pod, what is wrong with it, or None."""
    cluster, found = Cluster(), []
    for change in history:
        if cluster.binds(change) and (pod := change.state).gpu_memory:
            if size := dict(cluster.nodes[pod.node].cards).get(pod.card):
                fault = (
                    over := cluster.overcommitted(pod, pod.card, size)
                ) and f"overcommitted {over}"
            else:
                fault = "got no card of its node"
            found.append(fault and f"revision {change.revision}: {change.name} {fault}")
        cluster.apply(change)
    return found


def moves(history):
    """For every move that has ended, what makes it vain, or None. A successor has the same name."""
    cluster, found, era = Cluster(), [], 0
    under_way = {}  # by name: the pod that was evicted
    for change in history:
        if era != (era := change.revision // ERA):
            under_way.clear()  # a restore may have undone the eviction
        old, new = cluster.pods.get(change.name) if change.kind == "Pod" else None, change.state
        at = f"revision {change.revision}"
        if old and new and new.moving_to and new.evicted and not old.evicted:
            siblings = (
                p for p in cluster.pods.values() if (p.role, p.group) == (new.role, new.group)
            )
            if not all(each.ready and not each.evicted for each in siblings):
                found.append(f"{at}: {change.name} was moved while a sibling was not Ready")
            elif cluster.count(new, new.node, cap := cluster.cap(new)) <= cap.max:
                found.append(f"{at}: {change.name} was moved, though it broke no cap")
            else:
                under_way[change.name] = new
        elif cluster.binds(change):
            for name, moved in list(under_way.items()):
                if name == change.name:
                    del under_way[name]
                    astray = f"{at}: {name} was to move to {moved.moving_to}, and not {new.node}"
                    found.append(None if new.node == moved.moving_to else astray)
                elif (new.role, new.node) == (moved.role, moved.moving_to):
                    del under_way[name]
                    found.append(f"{at}: {change.name} took the place that {name} was moved to")
        cluster.apply(change)
    return found + [f"the successor of {name} never landed" for name in under_way]


def node_requests(history):
    """For every placeholder, what makes it needless, or None."""
    cluster, found, short_at, start = Cluster(), [], -inf, None
    for change in history:
        if start is None or start // ERA != change.revision // ERA:
            start = change.revision  # what a restore brings back was judged before
        pod = change.state if change.kind == "Pod" else None
        if cluster.plans:
            pending = (each for each in cluster.pods.values() if each.pool and not each.node)
            scaling = (each for each in pending if (cap := cluster.cap(each)) and cap.scale_up)
            short_at = change.time if any(map(cluster.is_short_of_slots, scaling)) else short_at
        is_new = pod and change.name not in cluster.pods and change.revision > start
        if is_new and pod.role == PLACEHOLDER:
            needless = f"revision {change.revision}: a node was asked for, and no pod lacked one"
            found.append(needless if short_at < change.time - MAX_DELAY else None)
        cluster.apply(change)
    return found


def leftovers(pods, plan):
    """What the extender has written or should have moved, in a cluster that is at rest."""
    found = []
    for name, pod in pods.items():
        if pod.role == PLACEHOLDER:
            found.append(f"{name} still asks for a node")
        if pod.moving_to:
            found.append(f"{name} is still marked as moving")
        if pod.protected and pod.role not in plan.caps and not pod.gpu_memory:
            found.append(f"{name} is still protected from scale-down, and no rule could strand it")
    return found


def pinned_where_refused(history):
    """A pod whose claim has been tied to a zone must have room there until it is bound."""
    cluster, found = Cluster(), {}
    for change in history:
        cluster.apply(change)
        if change.kind == "Claim" or getattr(change.state, "claim", None):
            for name, pod in cluster.pods.items():
                node = None if pod.node or pod.uid in found else cluster.pinned_node(pod)
                if node and (cap := cluster.cap(pod)) and cluster.count(pod, node, cap) >= cap.max:
                    found[pod.uid] = (
                        f"revision {change.revision}: {name} is pinned to the zone of {node}, "
                        "which is full"
                    )
    return list(found.values())


def evictions(history, max_staleness):
    """For every eviction, what makes it needless, or None. A pod needs one slot, so one victim."""
    cluster, found = Cluster(), []
    short_at = {}  # by a pending pod's UID: when it last lacked a slot
    preemptors = {}  # by a victim's UID: the pod that named it, and whether that one was in need
    served = set()
    for change in history:
        if change.kind != "Pod":
            cluster.apply(change)
            continue
        old, new = cluster.pods.get(change.name), change.state
        if cluster.plans and (cap := (old or new) and cluster.cap(old or new)) and cap.preempt:
            pending = (p for p in cluster.pods.values() if cluster.cap(p) is cap and not p.node)
            short_at |= {p.uid: change.time for p in pending if cluster.is_short_of_slots(p)}
        cluster.apply(change)
        if new is None:
            served.discard(old and old.uid)  # a restore can bring it back as it was before
            continue
        if new.victims != (old.victims if old else ()):
            # One that a restore has brought back with its victims was judged when it named them.
            in_need = not old or short_at.get(new.uid, -inf) >= change.time - max_staleness
            preemptors |= dict.fromkeys(new.victims, (change.name, new, in_need))
        if old and new.evicted and not old.evicted and not new.moving_to:
            name, preemptor, in_need = preemptors.get(new.uid, (None, None, False))
            if preemptor is None:
                fault = "for nobody"
            elif preemptor.priority <= new.priority:
                fault = f"for {name}, whose priority is no higher"
            elif new.guarded and old.ready:
                fault = "past its budget"
            elif not in_need:
                fault = f"for {name}, which had room"
            elif preemptor.uid in served:
                fault = f"for {name}, which has had a victim"
            else:
                fault = None
                served.add(preemptor.uid)
            found.append(fault and f"revision {change.revision}: {change.name} was evicted {fault}")
    return found


def waits_with_room(history):
    """For each pod, the longest time for which it was pending and had room without a break."""
    cluster, longest, since = Cluster(), Counter(), {}
    for change in history:
        for name, start in since.items():
            longest[name] = max(longest[name], change.time - start)
        cluster.apply(change)
        room, waiting = {}, {}
        for name, pod in cluster.pods.items():
            if not pod.node:
                if (
                    key := (pod.role, pod.group, pod.priority, pod.claim, pod.gpu_memory)
                ) not in room:
                    room[key] = cluster.has_room(pod)
                if room[key]:
                    waiting[name] = since.get(name, change.time)
        since = waiting
    return longest


def stranded_pods(history, waits):
    return [
        f"{name} was pending with room for {seconds:.0f}s"
        for name, seconds in waits.items()
        if seconds > MAX_WAIT_WITH_ROOM
    ] + [f"{name} has room and is pending" for name in Cluster.after(history).pending_with_room()]


def cache_differences(status, pods, nodes, plan):
    """Compares one replica's /status?pods=true with fresh lists."""
    bound = {name: pod for name, pod in pods.items() if pod.node}
    listed = {
        "placements": {n: sorted(p.uid for p in bound.values() if p.node == n) for n in nodes},
        "orphans": {f"default/{n}": p.node for n, p in bound.items() if p.node not in nodes},
        "draining": {name: True for name, node in nodes.items() if node.cordoned},
        "plan": {"version": plan.version},
    }
    cached = {
        "placements": {node: sorted(uids) for node, uids in status["placements"].items()},
        "orphans": {each["pod"]: each["node"] for each in status["orphans"]},
        "draining": {each["node"]: True for each in status["draining"]},
        "plan": {"version": status["planVersion"]},
    }
    return [
        f"{part}[{key}] is {cached[part].get(key)}, but the list has {listed[part].get(key)}"
        for part in listed
        for key in sorted(listed[part].keys() | cached[part].keys())
        if listed[part].get(key) != cached[part].get(key)
    ]


def leaked_reservations(status):
    return [
        f"{each['pod']} is still {state} on {each['node']}"
        for state, key in (("reserved", "reserved"), ("held", "holds"))
        for each in status[key]
    ]


def quarters(samples):
    size = len(samples)
    return [median(samples[size * i // 4 : size * (i + 1) // 4] or samples) for i in range(4)]


def memory_growth(samples, binds):
    limit = MAX_GROWTH_MIB if binds >= FULL_RUN_BINDS else SHORT_RUN_GROWTH_MIB
    _warm_up, early, _, late = quarters(samples)
    return [f"it grew from {early:.1f} to {late:.1f} MiB"] if late - early > limit else []
