"""Prefers the nodes with the least measured load, and can refuse those above a threshold."""

import logging
import math
from collections.abc import Hashable, Iterable

from extender import Args, Duration, Node, Plugin, Pod, PolledFeed, format_amount
from extender._plugins.load_samples import (
    Prometheus,
    Reading,
    Resource,
    Sample,
    Samples,
    from_node_metrics,
    from_prometheus,
)
from extender._plugins.portion import Portion

# What kube-scheduler's scoring assumes of a container without requests.
_DEFAULT_ESTIMATE: dict[Resource, int] = {"cpu": 100, "memory": 200 * 2**20}

_log = logging.getLogger("LoadAware")


class LoadAwareArgs(Args):
    max: dict[Resource, Portion] = {}
    prometheus: Prometheus | None = None
    interval: Duration = Duration("15s")
    max_sample_age: Duration = Duration("2m")
    warm_up: Duration = Duration("1m")

    def __post_init__(self) -> None:
        if self.interval >= self.max_sample_age:
            raise ValueError("interval must be shorter than maxSampleAge")
        if self.prometheus and (unmeasured := self.max.keys() - self.prometheus.queries.keys()):
            raise ValueError(f"max has {min(unmeasured)}, but prometheus.queries does not")

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        for name, threshold in self.max.items():
            if problem := threshold.ceiling_mistake(name):
                yield f"max.{name}", problem
        for field, problem in self.prometheus.find_mistakes() if self.prometheus else ():
            yield f"prometheus.{field}", problem


class LoadAware(Plugin[LoadAwareArgs]):
    transient = True

    def __init__(self, args: LoadAwareArgs) -> None:
        super().__init__(args)
        self._resources = list(args.prometheus.queries if args.prometheus else _DEFAULT_ESTIMATE)
        self._known: Samples = {}
        self._problems: set[str] = set()
        self.samples = PolledFeed(
            self._fetch, every=args.interval, max_age=args.max_sample_age, required=False
        )

    def filter(self, pod: Pod, node: Node) -> str | None:
        for name, threshold in self.args.max.items():
            sample = self._sample(name, node)
            ceiling = threshold.of(name, node.allocatable[name])
            if sample and self._load(name, node, sample) > ceiling:
                return f"{name} load is too high"
        return None

    def score(self, pod: Pod, node: Node) -> float:
        # The mean, not the highest: memory is usually the higher, and would hide all cpu load.
        shares = [
            self._load(name, node, self._sample(name, node)) / (node.allocatable[name] or 1)
            for name in self._resources
        ]
        return 100 - 100 * sum(shares) / len(shares)

    def figures(self, pod: Pod, node: Node) -> str:
        return ", ".join(self._describe(name, node) for name in self._resources)

    def shape(self, pod: Pod) -> Hashable:
        return ()

    def expires(self, node: Node) -> float:
        samples = filter(None, (self._sample(name, node) for name in self._resources))
        return min((s.time + self.args.max_sample_age for s in samples), default=math.inf)

    async def _fetch(self) -> Samples:
        """Each node's newest good sample, so that one bad answer does not make it seem idle."""
        samples, problems = await self._read()
        if problems and not samples:
            raise ValueError("; ".join(sorted(problems)))
        for problem in problems - self._problems:
            _log.warning("Skipped part of a load source's answer: %s", problem)
        self._problems = problems
        now = self.now()
        oldest = now - self.args.max_sample_age
        known = {key: each for key, each in self._known.items() if each.time > oldest}
        for key, each in samples.items():
            if key not in known or each.time >= known[key].time:
                # A clock that runs ahead would make it seem to show the pods that came later.
                known[key] = each._replace(time=min(each.time, now))
        self._known = known
        return known

    async def _read(self) -> Reading:
        if self.args.prometheus:
            return await from_prometheus(self.args.prometheus, self.args.max_sample_age)
        return from_node_metrics(await self.list_objects("metrics.k8s.io/v1beta1", "nodes"))

    def _sample(self, resource: str, node: Node) -> Sample | None:
        sample = self.samples.value.get((node.name, resource))
        return sample if sample and self.now() < sample.time + self.args.max_sample_age else None

    def _load(self, resource: Resource, node: Node, sample: Sample | None) -> float:
        """What was measured, plus an estimate for each pod too new to show in it.

        Without a sample that is every pod, so a node is never taken for idle because it is silent.
        """
        shown_until = sample.time - self.args.warm_up if sample else -math.inf
        return _measured(resource, node, sample) + sum(
            pod.requests[resource] or _DEFAULT_ESTIMATE[resource]
            for pod in node.pods
            if (pod.scheduled or pod.created) > shown_until
        )

    def _describe(self, name: Resource, node: Node) -> str:
        if (sample := self._sample(name, node)) is None:
            return f"no recent {name} sample"
        measured, ceiling = _measured(name, node, sample), node.allocatable[name]
        if name in self.args.max:
            ceiling = self.args.max[name].of(name, ceiling)
        return (
            f"{name} load {format_amount(name, measured)}"
            f" + {format_amount(name, self._load(name, node, sample) - measured)} for new pods"
            f" of {format_amount(name, ceiling)}"
        )


def _measured(resource: str, node: Node, sample: Sample | None) -> float:
    if sample is None:
        return 0
    return sample.usage * node.allocatable[resource] if sample.relative else sample.usage
