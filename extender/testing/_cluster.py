"""A cluster in memory. Each call has had its whole effect by the time it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from extender._engine.engine import Engine
from extender._engine.explain import explain
from extender._framework.feeds import Feed, PolledFeed
from extender._framework.policy import Mode, load_policy, parse_policy
from extender._framework.registry import PluginClass, load_plugins
from extender._manifests import Manifest
from extender._model.budget import Budget
from extender._model.duration import parse_duration
from extender._model.metadata import decode_metadata
from extender._model.node import Node, decode_node
from extender._model.pod import Pod, decode_candidate, decode_pod
from extender._model.reasons import Refusal
from extender._model.spec import PodSpec
from extender._plugins import BUILT_IN
from extender._telemetry.logs import SILENT, log
from extender.testing._feeds import Feeds, set_not_ready, set_value
from extender.testing._moves import Move, Rehearsal
from extender.testing._store import Store, key_of, merged, with_condition

T = TypeVar("T")
PolicySource = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_START = 1_767_225_600.0  # 2026-01-01T00:00:00Z


class BrokenPromiseError(AssertionError):
    """A remembered verdict differs from a fresh one."""


class Cluster:
    """A policy of one rule: a plugin class or a built-in's name, with `args` as a policy has them.

    While `strict`, a plugin's exception is raised from the call that met it, and every verdict is
    checked against the plugin's promises. Otherwise it is contained, as `extender serve` does.
    With `verbose`, it prints what the extender would log about nodes, orphans and failures.
    """

    def __init__(
        self,
        plugin: PluginClass | str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        mode: Mode = "enforce",
        match: Mapping[str, Any] | None = None,
        max_wait: str | None = None,
        move: bool = False,
        repair: bool = False,
        strict: bool = True,
        verbose: bool = False,
    ) -> None:
        self.now = _START
        """The time that plugins see, and that objects are stamped with. Only the test moves it."""
        self.strict = strict
        self._failures: list[BaseException] = []
        self.events: list[tuple[str, str, str]] = []
        """What plugins have warned of: the object's name, the reason and the message."""
        self.obstacles: list[str] = []
        """Why pods had to stay, if the last `moves` or `repairs` fell short."""
        self._engine = Engine(
            lambda: self.now,
            log=log if verbose else SILENT,
            on_failure=self._failures.append,
            on_plugin_event=lambda subject, *event: self.events.append((subject.name, *event)),
        )
        self._cache = self._engine.cache
        self._store = Store(lambda: self.now)
        self._feeds = Feeds(self._store)
        self._plugins: list[PluginClass | str | Path] = []
        list(self._cache.start())
        if plugin is not None:
            name = plugin if isinstance(plugin, str) else plugin.__name__
            rule = {"name": name, "plugin": name, "args": args, "mode": mode, "match": match}
            classes = [] if isinstance(plugin, str) else [plugin]
            self.set_policy([rule | {"maxWait": max_wait, "move": move, "repair": repair}], classes)

    @classmethod
    def from_policy(
        cls,
        policy: PolicySource,
        plugins: Iterable[PluginClass | str | Path] = (),
        *,
        strict: bool = True,
        verbose: bool = False,
    ) -> Self:
        """See `set_policy`."""
        cluster = cls(strict=strict, verbose=verbose)
        cluster.set_policy(policy, plugins)
        return cluster

    def set_policy(
        self, policy: PolicySource, plugins: Iterable[PluginClass | str | Path] = ()
    ) -> None:
        """Switch to a file, YAML text, a whole policy, or just its list of rules.

        `plugins` are classes, or files and modules as `--plugin` takes them.
        """
        self._plugins += plugins
        registry = load_plugins(
            [*BUILT_IN, *(each for each in self._plugins if isinstance(each, type))],
            [str(each) for each in self._plugins if not isinstance(each, type)],
        )
        if not isinstance(policy, str | Path | Mapping):
            policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": policy}
        self._engine.load(registry.values())
        for manifest in self._store.objects.values():  # a new plugin may keep more of each pod
            if manifest["kind"] == "Pod" and manifest["spec"].get("nodeName"):
                self._tell_cache(manifest, manifest)
        if isinstance(policy, Path):
            self._engine.apply(load_policy(policy, registry))
        else:
            text = policy if isinstance(policy, str) else msgspec.json.encode(policy)
            self._engine.apply(parse_policy(text, registry))
        self._feeds.follow(self._engine.rules)
        self._checked(None)

    # What is there.

    @property
    def nodes(self) -> Mapping[str, Node]:
        """The registered nodes, as plugins see them."""
        return self._cache.nodes

    @property
    def plugins(self) -> dict[str, Any]:
        """Each rule's plugin object, by the rule's name."""
        return {rule.name: rule.host.plugin for rule in self._engine.rules}

    @property
    def plugin(self) -> Any:
        """The plugin object of the only rule."""
        if len(plugins := list(self.plugins.values())) != 1:
            raise LookupError(f"the policy has {len(plugins)} rules; use plugins[NAME]")
        return plugins[0]

    # Changes.

    def apply(self, *manifests: Mapping[str, Any]) -> None:
        """Create or replace objects of any kind. The feeds that watch that kind get them too."""
        for manifest in manifests:
            new = self._store.complete(manifest)
            old = self._store.objects.get(key_of(new))
            if old is not None and old["metadata"]["uid"] != new["metadata"]["uid"]:
                self._change(old, None)
                old = None
            self._change(old, new)

    def patch(
        self, kind: str, name: str, patch: Mapping[str, Any], namespace: str = "default"
    ) -> None:
        """Apply a JSON merge patch."""
        self.apply(merged(self._store.get(kind, name, namespace), patch))

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace_seconds: int = 0
    ) -> None:
        """With a grace period, the object stays Terminating until it is deleted without one."""
        if grace_seconds:
            marked = {"metadata": {"deletionTimestamp": self._store.timestamp(grace_seconds)}}
            self.patch(kind, name, marked, namespace)
        else:
            self._change(self._store.get(kind, name, namespace), None)

    def set_ready(self, pod: str, namespace: str = "default", *, ready: bool = True) -> None:
        stored = self._store.get("Pod", pod, namespace)
        self.apply(with_condition(stored, "Ready", ready, self._store.timestamp()))

    def set_finished(self, pod: str, namespace: str = "default") -> None:
        self.patch("Pod", pod, {"status": {"phase": "Succeeded"}}, namespace)

    def advance(self, duration: str | float) -> None:
        """Move the clock on by seconds, or by a duration such as "5m"."""
        self.now += parse_duration(duration) if isinstance(duration, str) else duration
        self._cache.follow_clock()

    def set_feed(self, feed: PolledFeed[T], value: T) -> None:
        """Give a polled feed a result, without calling its function."""
        set_value(feed, value)

    def poll(self) -> None:
        """Call the function of every polled feed once. `list_objects` lists what was applied."""
        self._feeds.poll()

    def set_stale(self, feed: Feed, *, stale: bool = True) -> None:
        """No feed goes stale by the clock. A polled one also recovers with its next result."""
        set_not_ready(feed, "the test made it stale" if stale else None)

    # Verbs. Each creates the pod first, as pending, or replaces the one that has its name.

    def filter(
        self, pod: Mapping[str, Any], nodes: Iterable[str] | None = None
    ) -> dict[str, str | None]:
        """Each node's refusal as kube-scheduler is told it, or None where the pod may go."""
        candidate, names = self._submit(pod), self._offered(nodes)
        refused = self._engine.filter(candidate, names).refused
        reasons = {name: str(refusal) for refusal in refused for name in refused[refusal]}
        return self._checked({name: reasons.get(name) for name in names})

    def feasible(self, pod: Mapping[str, Any], nodes: Iterable[str] | None = None) -> list[str]:
        """The nodes that go back to kube-scheduler: those that pass, cut down by any shortlist."""
        result = self._engine.filter(self._submit(pod), self._offered(nodes))
        return self._checked(list(result.feasible))

    def score(self, pod: Mapping[str, Any], nodes: Iterable[str] | None = None) -> dict[str, int]:
        """Each node's score from 0 to 10: the weighted mean of the rules', in tenths."""
        candidate, names = self._submit(pod), self._offered(nodes)
        scores = self._engine.scores(candidate, names)
        return self._checked(dict(zip(names, scores, strict=True)))

    def bind(self, pod: Mapping[str, Any], node: str, *, confirm: bool = True) -> str | None:
        """The reason if it is refused. Unconfirmed, the pod stays a reservation."""
        candidate = self._submit(pod)
        if candidate.uid in self._cache.placed:
            raise ValueError(f"pod {candidate.key} is already placed; give each pod its own name")
        if isinstance(outcome := self._engine.admit(candidate, node), Refusal):
            return self._checked(str(outcome))
        if confirm:
            binding = {"spec": {"nodeName": node}, "metadata": {"annotations": outcome.allocation}}
            bound = merged(self._store.objects[key_of(pod)], binding)
            self.apply(with_condition(bound, "PodScheduled", True, self._store.timestamp()))
        return self._checked(None)

    def schedule(self, pod: Mapping[str, Any]) -> str | None:
        """Filter, score and bind. Returns the node, the first by name among the best, or None.

        Only the policy decides: kube-scheduler's own filters and scores are not simulated.
        """
        scores = self.score(pod, self.feasible(pod))
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best is not None and self.bind(pod, best) is None else None

    def preempt(self, pod: Mapping[str, Any], victims: Mapping[str, Iterable[str]]) -> list[str]:
        """The nodes that would take the pod without their victims, named `[namespace/]name`."""
        candidate, kept = self._submit(pod), []
        for node, names in victims.items():
            with self._engine.what_if(without=map(self._uid, names)):
                if self._engine.check(candidate, node) is None:
                    kept.append(node)
        return self._checked(kept)

    def explain(self, pod: Mapping[str, Any]) -> dict[str, Any]:
        """Each rule's verdict, figures and score from 0 to 100, as `GET /explain` gives them."""
        report: dict[str, Any] = msgspec.to_builtins(explain(self._engine, self._submit(pod)))
        return self._checked(report)

    def figures(self, pod: Mapping[str, Any], node: str) -> str | None:
        """What the only rule's `figures` says."""
        candidate = self._submit(pod)
        with self._engine.as_candidate(candidate, node):
            figures: str | None = self.plugin.figures(candidate, self.nodes[node])
        return figures

    def group(self, pod: Mapping[str, Any]) -> list[str]:
        """The placed pods that some rule counts in this one's group, as `namespace/name`."""
        candidate = self._submit(pod)
        pods = (each for rule in self._engine.rules for each in rule.host.group_pods(candidate))
        return self._checked(sorted({each.key for each in pods}))

    def victim_cost(self, pod: str) -> float:
        """What the rules together charge for evicting a placed pod, named `[namespace/]name`."""
        placed = self._cache.placed[self._uid(pod)]
        return self._checked(sum(rule.host.victim_cost(placed) for rule in self._engine.rules))

    def fresh_node(self, node: str) -> Node:
        """What the rules take a new node of this one's kind to look like."""
        return self._checked(self._engine.fresh_node(self.nodes[node]))

    # Moves. These only tell: every pod stays where it is.

    def moves(self, pod: Mapping[str, Any]) -> list[Move]:
        """Those that would make room for the pod under `move`. There are none if it fits."""
        candidate = self._submit(pod)
        return self._rehearse(lambda rehearsal: rehearsal.make_room(candidate))

    def repairs(self) -> list[Move]:
        """Those that `repair` would make, in order, if each successor became Ready."""
        if self.strict:
            self._feeds.check_gate()
        return self._rehearse(Rehearsal.repair)

    def _rehearse(self, question: Callable[[Rehearsal], list[Move]]) -> list[Move]:
        @cache
        def spec_of(namespace: str, name: str) -> PodSpec:
            stored = self._store.get("Pod", name, namespace)
            return decode_candidate(msgspec.json.encode(stored)).spec

        budgets = [m for m in self._store.objects.values() if m["kind"] == "PodDisruptionBudget"]
        budgets = [m | {"metadata": {"namespace": "default"} | m["metadata"]} for m in budgets]
        rehearsal = Rehearsal(
            self._engine,
            msgspec.convert(budgets, list[Budget]),
            lambda pod: msgspec.structs.replace(pod, spec=spec_of(pod.namespace, pod.name)),
        )
        moves = question(rehearsal)
        self.obstacles = sorted(rehearsal.obstacles)
        return self._checked(moves)

    def _submit(self, manifest: Mapping[str, Any]) -> Pod:
        if self.strict:
            self._feeds.check_gate()
        self.apply(manifest)
        self._cache.follow_clock()
        candidate = decode_candidate(msgspec.json.encode(self._store.objects[key_of(manifest)]))
        # An exception is the better explanation of a difference, so it is raised first.
        if self.strict and (broken := self._checked(self._engine.broken_promise(candidate))):
            rule, verdict, node, kept, fresh = broken
            raise BrokenPromiseError(
                f"{rule.spec.entry.plugin}.{verdict} gives {fresh!r} for pod {candidate.key} on"
                f" node {node}, but {kept!r} was remembered: it depends on something that its"
                " shape(), domain(), group() and expires() leave out"
            )
        return candidate

    def _offered(self, nodes: Iterable[str] | None) -> list[str]:
        stored = (name for kind, _, name in self._store.objects if kind == "Node")
        return sorted(stored) if nodes is None else list(nodes)

    def _uid(self, pod: str) -> str:
        namespace, _, name = pod.rpartition("/")
        return str(self._store.get("Pod", name, namespace or "default")["metadata"]["uid"])

    def _change(self, old: Manifest | None, new: Manifest | None) -> None:
        manifest = new or old
        assert manifest is not None
        self._tell_cache(old, new)
        if new is None:
            del self._store.objects[key_of(manifest)]
        else:
            self._store.objects[key_of(manifest)] = new
        self._feeds.deliver(manifest, deleted=new is None)
        self._checked(None)

    def _tell_cache(self, old: Manifest | None, new: Manifest | None) -> None:
        handlers: dict[str, tuple[Callable[[bytes], Any], Callable[[Any, Any], None]]] = {
            "Node": (decode_node, self._cache.on_node),
            "Pod": (partial(decode_pod, kept_fields=self._engine.kept_fields), self._cache.on_pod),
            "Namespace": (decode_metadata, self._cache.on_namespace),
            "PriorityClass": (decode_metadata, self._cache.on_priority_class),
        }
        if (kind := (new or old or {})["kind"]) in handlers:
            decode, handle = handlers[kind]
            handle(*(each and decode(msgspec.json.encode(each)) for each in (old, new)))

    def _checked(self, result: T) -> T:
        failures, self._failures[:] = list(self._failures), []
        if failures and self.strict:
            raise failures[0]
        return result
