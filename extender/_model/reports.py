"""What /status, /explain and `check --live` report. The server and the commands share these."""

from typing import Literal

import msgspec


class Report(msgspec.Struct, rename="camel"):
    pass


class Rule(Report):
    name: str
    plugin: str
    mode: str
    weight: int


class RejectedNode(Report):
    node: str
    error: str


class Hold(Report):
    pod: str
    node: str
    kind: str
    seconds_left: float
    victims: list[str]


# /status


class Audit(Report):
    """What a rule would have done to the binds that this replica has made."""

    seconds: float
    binds: int
    would_refuse: int
    no_node: int  # it accepted none of the nodes that were offered
    workloads: dict[str, int]  # those that it would have refused most often


class BreachSummary(Report):
    reason: str
    tally: str | None
    node: str  # that of its newest pod
    newest_pod: str
    pods: int
    excess: int


class Breaches(Report):
    """How the running pods stand with an enforced rule."""

    count: int
    pods: int
    excess: int  # the fewest that would have to leave
    excess_complete: bool  # or there are more, too many to count between requests
    largest: list[BreachSummary]
    unjudged: int  # pods on which the plugin failed
    error: str | None


class RuleStatus(Rule):
    silenced: bool
    report: list[dict[str, str | float]]
    audit: Audit | None
    groups: list[dict[str, str | float]]
    usage: list[tuple[str, str, float, float]]  # node, resource, use and capacity
    breaches: Breaches | None


class Check(Report):
    name: str
    ok: bool
    detail: str


class Handler(Report):
    informer: str
    name: str
    synced: bool
    backlog: int


class Binder(Report):
    lease: str | None
    identity: str
    holder: str | None
    binding: bool
    error: str


class Resource(Report):
    allocatable: int | float
    requests: int | float
    limits: int | float


class DrainingNode(Report):
    node: str
    pods: int


class Orphan(Report):
    pod: str
    node: str


class Reserved(Orphan):
    age_seconds: float


class Waiting(Report):
    pod: str
    age_seconds: float
    notes: list[str]


class Placeholder(Report):
    pod: str
    age_seconds: float


class Move(Report):
    pod: str
    source: str
    node: str
    rule: str
    waiting_pod: str | None  # that it makes room for
    step: str  # held, evicted or starting


class FailedMove(Report):
    workload: str
    reason: str
    seconds_left: float  # for which the workload is left alone


class RejectedRule(Report):
    rule: str
    error: str


class Right(Report):
    verb: str
    resource: str


class Status(Report):
    ready: bool
    checks: list[Check]
    handlers: list[Handler]
    plan_version: int | None
    policy_error: str | None
    rules: list[RuleStatus]
    binder: Binder
    nodes: int
    pods: int
    draining_nodes: int
    reservations: int
    waiting_pods: int
    resources: dict[str, Resource]
    draining: list[DrainingNode]
    rejected: list[RejectedNode]
    orphans: list[Orphan]
    orphan_ages: dict[str, float]
    reserved: list[Reserved]
    waiting: list[Waiting]
    policy_valid: bool  # if so, `policy_error` is about publishing or about objects
    rejected_rules: list[RejectedRule]
    policy_warnings: list[str]  # mistakes in rules that stay in force
    configuration_warnings: list[str]  # where kube-scheduler's does not fit the policy
    feeds: list[Check]
    holds: list[Hold]
    placeholders: list[Placeholder]
    moves: list[Move]
    failed_moves: list[FailedMove]
    unrepaired: dict[str, str]  # by rule, why no move would help
    missing_rights: list[Right]
    placements: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET


# /explain


class RuleExplanation(Rule):
    applies: bool
    note: str | None


class Verdict(Report):
    rule: str
    verdict: Literal["pass", "refuse", "would refuse", "overdue"]
    reason: str | None
    figures: str | None
    score: int | None


class NodeVerdicts(Report):
    node: str
    feasible: bool
    reason: str | None
    score: int
    rules: list[Verdict]
    refused_by: str | None  # the rule that `reason` is from


class Explanation(Report):
    pod: str
    scheduler_name: str
    node: str | None
    reserved: bool
    exempt: str | None
    scheduling_message: str
    rules: list[RuleExplanation]
    nodes: list[NodeVerdicts]
    terminating: bool
    scheduling_gates: list[str]
    claims: list[str]  # of volumes and devices, while it is pending
    hold: Hold | None
    # The engine does not know the rest, which the server fills in.
    other_scheduler: bool | None = None
    plan_version: int | None = None
    offered: list[str] | None = None  # by kube-scheduler, when the extender last refused them all
    vetoed: bool = False  # kube-scheduler would preempt for it, but the rules would still refuse
    wake_error: str | None = None
    bind_blocker: str | None = None
    notes: list[str] = []  # on evicting for it, and on adding a node


# check --live


class Breach(Report):
    """Pods that break a rule together, such as one group in one zone."""

    reason: str
    figures: str | None  # those that the first pod would meet if it arrived now
    tally: str | None  # the plugin's figures with all the pods in place
    nodes: list[str]
    pods: list[str]
    excess: list[str]  # the fewest that would have to move
    plugin_failed: bool  # so it is not known whether they break it


class RuleFindings(Rule):
    note: str | None
    pods_judged: int
    passing: bool  # its breaches end by themselves
    breaches: list[Breach]


class Stranded(Report):
    """A pod that the rules would refuse on every node that has its volumes."""

    pod: str
    claims: list[str]
    rules: list[str]
    enforced: bool  # or it would be so only once the rules in audit are enforced


class Findings(Report):
    nodes: int
    pods: int
    draining_nodes: int
    rejected: list[RejectedNode]
    rules: list[RuleFindings]
    stranded: list[Stranded]
    volumes_error: str | None  # why no pod's volumes were looked at
