"""Counters and histograms. Labels come from the code or the policy, never from pods or nodes."""

from prometheus_client import Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)

REQUEST_DURATION = Histogram(
    "extender_request_duration_seconds", "Time to answer a verb", ["verb"], buckets=_BUCKETS
)
PLUGIN_DURATION = Histogram(
    "extender_plugin_execution_duration_seconds",
    "Time that one rule took over all the nodes of one request",
    ["rule", "plugin", "extension_point"],
    buckets=_BUCKETS,
)
PLUGIN_ERRORS = Counter(
    "extender_plugin_errors_total", "Exceptions raised by a plugin", ["rule", "plugin"]
)
PLUGIN_SLOW = Counter(
    "extender_plugin_slow_total", "Requests that a rule held up for over 100ms", ["rule", "plugin"]
)
REFUSALS = Counter(
    "extender_refusals_total",
    "Filter calls in which a rule refused a node, or would have if enforced",
    ["rule", "mode"],
)
BIND_ATTEMPTS = Counter("extender_bind_attempts_total", "Bind calls by result", ["result"])
WAKEUPS = Counter("extender_wakeups_total", "Refused pods woken because room appeared")
RELISTS = Counter("extender_relists_total", "Lists after the first", ["resource"])
POLICY_REJECTIONS = Counter("extender_policy_rejections_total", "Policy edits that were rejected")
AUDIT_BINDS = Counter(
    "extender_audit_binds_total",
    "Binds, by what a rule in audit would have done",
    ["rule", "verdict"],
)
EVICTIONS = Counter("extender_evictions_total", "Pods evicted to make room", ["rule"])
MOVES = Counter("extender_moves_total", "Moves that have ended, by result", ["rule", "result"])
