"""A rule that is valid by its types, but cannot mean what it says."""

import pytest

from extender import Args, Plugin
from extender._framework.policy import PolicyError, all_in_force, parse_policy
from extender._framework.registry import load_plugins
from extender._plan.scheduling_rule import parse_rule
from extender._plugins import BUILT_IN


class VetoArgs(Args):
    team: str = ""

    def find_mistakes(self):
        return [("team", "it is in capitals")] if self.team.isupper() else []


class Veto(Plugin[VetoArgs]):
    pass


REGISTRY = load_plugins([*BUILT_IN, Veto])
HEADER = "apiVersion: kube-extender/v1\nkind: SchedulingPolicy\nrules:\n"
CAP = "GroupCap, args: {max: 1}"


def policy(*rules):
    return HEADER + "".join(f"- {{name: r{i}, plugin: {each}}}\n" for i, each in enumerate(rules))


def labelled(labels, kind="pod"):
    return f"{CAP}, match: {{{kind}Selector: {{matchLabels: {{{labels}}}}}}}"


def terms(*each):
    written = ", ".join(f"{{key: a, operator: {term}}}" for term in each)
    return f"{CAP}, match: {{podSelector: {{matchExpressions: [{written}]}}}}"


def cap(args):
    return f"GroupCap, args: {{max: 1, {args}}}"


def headroom(amounts):
    return f"ResourceFit, args: {{headroom: {{{amounts}}}}}"


def ratios(amounts):
    return f"LimitsOvercommit, args: {{ratios: {{{amounts}}}}}"


def load(amounts):
    return f"LoadAware, args: {{max: {{{amounts}}}}}"


def prometheus(url="http://p:9090", query="up", more=""):
    return f"LoadAware, args: {{prometheus: {{url: '{url}', queries: {{cpu: '{query}'}}, {more}}}}}"


MISTAKES = [
    (labelled("role: kafka-*"), "matchLabels.role: 'kafka-*' cannot be a label's value: there are"),
    (labelled("role: '^kafka.+'"), "no patterns"),
    (labelled("role: 'a,b'"), "write several as a list"),
    (labelled("role: '!db'"), "use NotIn"),
    (labelled("role: '${ROLE}'"), "placeholder"),
    (labelled("role: '{{ .Values.role }}'"), "placeholder"),
    (labelled("role: 'broker '"), "'broker ' cannot be a label's value"),
    (labelled("role: " + "a" * 64), "up to 63"),
    (labelled("role=broker: x"), "cannot be a label's key"),
    (labelled("Example.com/role: x"), "cannot be a label's key"),
    (labelled("metadata.name: x"), "is a field, not a label"),
    (labelled("metadata.name: x", "namespace"), "its label kubernetes.io/metadata.name"),
    (labelled("kubernetes.io/metadata.name: x"), "a label of namespaces, not of pods"),
    (labelled("topology.kubernetes.io/zone: x"), "a label of nodes, not of pods"),
    (labelled("app.kubernetes.io/nmae: x"), "did you mean 'app.kubernetes.io/name'"),
    (labelled("pool: gpu-*", "node"), "no patterns"),
    (terms("In, values: ['a, b']"), "matchExpressions[0]: 'a, b' cannot be"),
    (terms("In, values: [x]", "In, values: [z]"), "it selects nothing"),
    (terms("In, values: [x]", "NotIn, values: [x, z]"), "it selects nothing"),
    (terms("Exists", "DoesNotExist"), "it selects nothing"),
    (CAP + ", match: {podSelector: }", "match.podSelector: it has nothing under it, so it selects"),
    (CAP + ", match: {nodeSelector: null}", "selects every node"),
    (CAP + ", match: ", "match: it has nothing under it"),
    (CAP + ", maxWait: ", "maxWait: it has nothing under it"),
    (CAP + ", maxWait: 10ms", "minutes are written"),
    (CAP + ", mode: prefer, maxWait: 10m", "maxWait: no pod waits"),
    (CAP + ", mode: prefer, weight: 0", "weight: at 0"),
    (CAP + ", weight: 010", "weight: YAML reads 010 in base 8"),
    ("GroupCap, args: {max: 1:30}", "args.max: YAML reads 1:30 in base 60"),
    ("Veto, weight: 5", "weight: Veto gives no score"),
    ("Veto, shortlist: 1", "shortlist: Veto gives no score"),
    ("Veto, args: {team: RED}", "args.team: it is in capitals"),
    (cap("topologyKey: "), "args.topologyKey: it has nothing under it"),
    (cap("topologyKey: topology.kubernetes.io/zones"), "mean 'topology.kubernetes.io/zone'"),
    (cap("topologyKey: kubernetes.io/zone"), "mean 'topology.kubernetes.io/zone'"),
    (cap("topologyKey: kubernetes.io/hostName"), "mean 'kubernetes.io/hostname'"),
    (cap("topologyKey: spec.nodeName"), "is a field"),
    (cap("topologyKey: 'zone,rack'"), "cannot be a label's key"),
    (cap("groupBy: ['team, app']"), "groupBy[0]: 'team, app' cannot be"),
    (cap("groupBy: [app, namespace]"), "groupBy[1]: a pod's namespace is written metadata.name"),
    (cap("groupBy: [metadata.labels.app]"), "is a field"),
    (cap("groupBy: [metadata.namespaces]"), "the only field allowed is metadata.namespace"),
    (cap("groupBy: [metadata.Namespace]"), "the only field allowed is metadata.namespace"),
    (cap("groupBy: [spec.hostname]"), "'spec.hostname' is a field"),
    (cap("groupBy: [topology.kubernetes.io/zone]"), "a label of nodes"),
    (cap("groupBy: ['']"), "cannot be a label's key"),
    (
        headroom("memory: 512m"),
        "headroom.memory: 512m is thousandths of a byte; did you mean 512Mi",
    ),
    (headroom("memory: 512"), "512 is in bytes"),
    (headroom("ephemeral-storage: 0.1"), "0.1 is in bytes"),
    (headroom("cpu: 500"), "500 is whole cores; write 500m"),
    (headroom("cpu: 500M"), "no amount of cpu"),
    (headroom("pods: 0.1"), "not a whole number"),
    (headroom("nvidia.com/gpus: 1"), "did you mean 'nvidia.com/gpu'"),
    (headroom("nvidia.com/*: 1"), "without patterns"),
    (headroom("hugepages-2mb: 1Gi"), "hugepages-2Mi"),
    ("ResourceFit, args: {headroom: {cpu: 1}, ignoredResources: [cpu]}", "never kept free"),
    ("ResourceFit, args: {ignoredResources: [a.io/*]}", "without patterns"),
    ("ResourceFit, args: {resources: {cpu: 2}}", "args.resources: it only affects scores"),
    ("ResourceFit, weight: 0, args: {strategy: MostAllocated}", "it only affects scores"),
    (ratios("memory: 150"), "150% is written 1.5"),
    (ratios("pods: 1"), "no container has a limit of pods"),
    (ratios("limits.nvidia.com/gpu: 1"), "did you mean 'nvidia.com/gpu'"),
    ("StartupThrottle, args: {max: 1, maxStartupTime: 5ms}", "minutes are written"),
    (load("cpu: 80"), "80%"),
    (load("cpu: 0.8"), "write 80%, or 800m"),
    (load("cpu: 0.8%"), "nearly every node"),
    (load("memory: 0"), "nearly every node"),
    (load("memory: 80"), "80 is in bytes"),
    (prometheus("http://p:9090/api/v1/query"), "prometheus.url: give the server's address"),
    (prometheus("http://p:9090/graph?g0.expr=up"), "prometheus.url"),
    (prometheus("http://"), "prometheus.url"),
    (prometheus(query=" "), "queries.cpu: it is empty"),
    (prometheus(query="rate(x[$__rate_interval])"), "Grafana"),
    (prometheus(query="100 - avg(rate(idle[1m])) * 100"), "a fraction from 0 to 1"),
    (prometheus(more="nodeLabel: '{{node}}'"), "prometheus.nodeLabel"),
]


@pytest.mark.parametrize(("rule", "cause"), MISTAKES)
def test_it_rejects_an_edit_and_only_warns_of_a_rule_in_force(rule, cause):
    with pytest.raises(PolicyError) as caught:
        parse_policy(policy(rule), REGISTRY)
    [mistake] = caught.value.mistakes

    assert mistake.startswith("rule 'r0': ")
    assert cause in mistake
    assert parse_policy(policy(rule), REGISTRY, all_in_force)[0].warnings == (mistake,)


@pytest.mark.parametrize(
    "rule",
    [
        cap("groupBy: [metadata.namespace, spec.example.com/team]"),
        labelled("role: '', name: A_b.c-1, app.kubernetes.io/region: eu"),
        labelled("kubernetes.io/metadata.name: shop", "namespace"),
        labelled("beta.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux", "node"),
        terms("In, values: [x, z]", "NotIn, values: [x]", "Exists"),
        terms("DoesNotExist", "NotIn, values: [x]"),
        CAP + ", match: {podSelector: {}}, maxWait: null",
        CAP + ", mode: audit, weight: 3, maxWait: 10m",
        CAP + ", mode: prefer, weight: 0, shortlist: 2",
        "Veto, mode: prefer, weight: 5, args: ",
        cap("topologyKey: topology.kubernetes.io/rack, groupBy: [metadata.namespace, app]"),
        cap("topologyKey: failure-domain.beta.kubernetes.io/zone, groupBy: [pod-template-hash]"),
        headroom("cpu: 0.5, memory: 536870912, pods: 5, nvidia.com/gpu: 1, hugepages-2Mi: 0"),
        headroom("cpu: 16000m, memory: 1.5Gi, ephemeral-storage: 10G, nvidia.com/gpumem: 10%"),
        "ResourceFit, shortlist: 1, args: {resources: {cpu: 2}}",
        ratios("cpu: 20, memory: 0.9"),
        load("cpu: 6, memory: 90%"),
        prometheus("https://user:x@p/prometheus/", "(100 - idle_percent) / 100"),
    ],
)
def test_what_only_looks_like_a_mistake_passes(rule):
    assert parse_policy(policy(rule), REGISTRY)[0].warnings == ()


def test_both_kinds_of_mistake_are_listed_together():
    with pytest.raises(PolicyError, match=r"rule 'r0': .*512Mi.*rule 'r1': plugin: unknown"):
        parse_policy(policy(headroom("memory: 512m"), "Typo"), REGISTRY)


def test_only_the_rule_that_is_in_force_is_excused():
    old = labelled("role: kafka-*")
    in_force = parse_policy(policy(old, CAP), REGISTRY, all_in_force).__contains__

    assert parse_policy("# new\n" + policy(old, "ResourceFit"), REGISTRY, in_force)
    for edit in (old + ", weight: 2", CAP), (old, old), (old, CAP + ", match: "):
        with pytest.raises(PolicyError):
            parse_policy(policy(*edit), REGISTRY, in_force)


@pytest.mark.parametrize("match", [{}, {"podSelector": None}])
def test_an_object_whose_selector_had_nothing_under_it_is_rejected(match):
    with pytest.raises(PolicyError, match="nothing under it"):
        parse_rule("a", {"plugin": "ResourceFit", "match": match}, REGISTRY)
