"""What the commands read of /status and /explain."""

import msgspec


class Report(msgspec.Struct, rename="camel"):
    pass


class Rule(Report):
    name: str
    plugin: str
    mode: str
    weight: int
    silenced: bool = False
    applies: bool = True
    note: str | None = None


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


class Resource(Report):
    allocatable: int
    requests: int
    limits: int


class Entry(Report):
    """A line in one of the lists of /status, each of which has some of these fields."""

    pod: str = ""
    node: str = ""
    pods: int = 0
    error: str = ""
    age_seconds: float = 0


class Status(Report):
    ready: bool
    checks: list[Check]
    handlers: list[Handler]
    plan_version: int | None
    policy_error: str | None
    rules: list[Rule]
    binder: Binder
    nodes: int
    pods: int
    waiting_pods: int
    resources: dict[str, Resource]
    draining: list[Entry]
    rejected: list[Entry]
    orphans: list[Entry]
    orphan_ages: dict[str, float]
    reserved: list[Entry]
    waiting: list[Entry]


class Verdict(Report):
    rule: str
    verdict: str
    reason: str | None
    figures: str | None
    score: int | None


class NodeVerdicts(Report):
    node: str
    feasible: bool
    reason: str | None
    score: int
    rules: list[Verdict]


class Explanation(Report):
    pod: str
    scheduler_name: str
    node: str | None
    reserved: bool
    exempt: str | None
    other_scheduler: bool | None
    scheduling_message: str
    plan_version: int | None
    rules: list[Rule]
    nodes: list[NodeVerdicts]
