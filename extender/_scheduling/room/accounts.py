"""What asking for nodes has cost each kind of pod, and what it has taught.

The accounts are a note on the binder Lease, which is written before a node is asked for. So they
outlive both the nodes and the process.
"""

import hashlib
from collections.abc import Hashable, Iterable

import msgspec

from extender._engine.engine import Engine
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.wire import DECODE_ERRORS
from extender._scheduling.authority import Authority

MAX_WASTED = 3
LIFETIME = 900.0  # of a placeholder, and for which an unused new node is waited for
_NOTE = "kube-extender/added-nodes"
_MAX_ACCOUNTS = 100  # the Lease is written every few seconds, so it must stay small
_MAX_ARRIVALS = 10
_KEPT_SECONDS = 3600.0  # for a lesson, and for an account on which no pod waits


class Arrival(msgspec.Struct, array_like=True):
    """A node that joined after one was asked for, and that is not known to be of use yet."""

    created: float
    useless_since: float = 0.0
    avoid: dict[str, str] = {}  # the labels that are to blame, if it is


class Lessons(msgspec.Struct, omit_defaults=True):
    learned_at: float = 0.0
    requests: dict[str, int] = {}
    avoid: dict[str, list[str]] = {}  # values, by label


class Account(msgspec.Struct, omit_defaults=True):
    asked_at: float = 0.0
    # While a node is awaited: those created from then on are new, but for the named ones.
    since: float | None = None
    seen: list[str] = []
    arrivals: dict[str, Arrival] = {}
    wasted: list[float] = []  # when the last few nodes that came in vain were created
    lessons: Lessons = msgspec.field(default_factory=Lessons)

    def wasted_on(self, pod: Pod) -> int:
        return sum(created >= pod.created for created in self.wasted)

    def unsettled_for(self, pod: Pod) -> list[str]:
        return [name for name, each in self.arrivals.items() if each.created >= pod.created]

    def note_arrivals(self, nodes: Iterable[Node], now: float) -> None:
        if now > self.asked_at + 2 * LIFETIME:  # the placeholder's, and a node's time to boot
            self.since, self.seen = None, []
        if (since := self.since) is None:
            return
        if joined := [node for node in nodes if node.created >= since]:
            for node in joined:
                if node.name not in self.seen and len(self.arrivals) < _MAX_ARRIVALS:
                    self.arrivals[node.name] = Arrival(node.created)
            # Times are in whole seconds, so more may follow that have the latest.
            self.since = max(node.created for node in joined)
            self.seen = sorted(node.name for node in joined if node.created == self.since)

    def write_off(self, name: str, now: float) -> None:
        arrival = self.arrivals.pop(name)
        self.wasted = sorted([*self.wasted, arrival.created])[-MAX_WASTED:]
        for key, value in arrival.avoid.items():
            self.learn(now).avoid[key] = sorted({value, *self.lessons.avoid.get(key, ())})

    def learn(self, now: float) -> Lessons:
        self.lessons.learned_at = now
        return self.lessons

    def forget_old_lessons(self, now: float) -> None:
        """A driver gets fixed, and a rule gets edited."""
        if now - self.lessons.learned_at > _KEPT_SECONDS:
            self.lessons = Lessons()


def kind_of(engine: Engine, pod: Pod) -> str:
    """The same in every process for pods that would waste the same nodes."""
    spec, rules = pod.spec, [rule.name for rule in engine.rules_for(pod)]
    own = pod.namespace, pod.requests, pod.limits, pod.tolerations, pod.priority, rules
    places = spec.node_selector, spec.affinity, spec.topology_spread_constraints, spec.claims
    return hashlib.sha256(msgspec.json.encode([own, places], order="sorted")).hexdigest()[:12]


class Accounts:
    def __init__(self, engine: Engine, authority: Authority) -> None:
        self._engine, self._authority = engine, authority
        self._by_kind: dict[str, Account] = {}
        self._stored = b"{}"
        self._loaded_in: Hashable = None

    def get(self, kind: str) -> Account | None:
        self._load()
        return self._by_kind.get(kind)

    def open(self, kind: str) -> Account | None:
        """None if there is no room for it."""
        if self.get(kind) is None:
            self._prune()
            if len(self._by_kind) < _MAX_ACCOUNTS:
                self._by_kind[kind] = Account(asked_at=self._engine.now())
        return self._by_kind.get(kind)

    async def save(self) -> bool:
        """Whether a successor would find them as they are."""
        self._load()
        if not self._authority.is_binder():
            return False
        if (text := msgspec.json.encode(self._by_kind)) != self._stored:
            if not await self._authority.permit.write_note(_NOTE, text.decode()):
                return False
            self._stored = text
        return True

    def _load(self) -> None:
        permit = self._authority.permit
        if (term := (permit.term, self._authority.is_binder())) != self._loaded_in:
            self._loaded_in = term
            try:
                stored = msgspec.json.decode(permit.read_note(_NOTE), type=dict[str, Account])
            except DECODE_ERRORS:
                stored = {}
            self._by_kind |= stored
            self._stored = msgspec.json.encode(stored)

    def _prune(self) -> None:
        engine, accounts = self._engine, self._by_kind
        is_full, oldest = len(accounts) >= _MAX_ACCOUNTS, engine.now() - _KEPT_SECONDS
        if spare := {kind for kind, each in accounts.items() if is_full or each.asked_at < oldest}:
            for kind in spare - {kind_of(engine, pod) for pod in engine.cache.pending.values()}:
                del accounts[kind]
