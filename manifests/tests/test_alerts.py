"""Each fault fires its alerts and no others, by promtool's reckoning, and only if it lasts."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

# What each of the replicas `a` and `b` reports when all is well.
HEALTHY = {
    "up": 1,
    "process_start_time_seconds": 100,
    "extender_gate_open": 1,
    "extender_binder": 0,
    "extender_lease_error": 0,
    "extender_bind_stalled_seconds": 0,
    "extender_waiting_pods": 0,
    "extender_oldest_waiting_pod_age_seconds": 0,
    "extender_plan_version": 3,
    "extender_policy_rejected": 0,
    "extender_rejected_rules": 0,
    "extender_excess_pods": 0,
    "extender_failed_move_workloads": 0,
    "extender_configuration_warnings": 0,
    "extender_feed_current": 1,
    "extender_missing_rights": 0,
    "extender_plugin_gpu_unhealthy_cards": 0,
    "extender_plugin_gpu_vanished_cards": 0,
    "extender_plugin_gpu_quota_used": 0,
    "extender_plugin_gpu_quota_allowed": 1000,
}
LABELS = {
    "extender_excess_pods": ',rule="cap"',
    "extender_feed_current": ',rule="load",feed="samples"',
    "extender_missing_rights": ',verb="create",resource="pods/eviction"',
}
WAITING = {"extender_waiting_pods": 3, "extender_binder": 1}

# The replicas that report something else, what they report, and the alerts that follow.
FAULTS = [
    ("a", {"up": 0}, ["KeepsRestarting"]),
    ("ab", {"up": 0}, ["Down", "KeepsRestarting"]),
    ("a", {"extender_gate_open": 0}, ["GateClosed"]),
    ("ab", {"extender_gate_open": 0}, ["AllGatesClosed", "GateClosed"]),
    ("a", {"extender_lease_error": 1}, []),
    ("ab", {"extender_lease_error": 1}, ["LeaseFailing"]),
    ("a", {"extender_bind_stalled_seconds": 40}, ["BindsStalled"]),
    ("a", {"extender_waiting_pods": 3}, ["NoBinder"]),
    ("a", WAITING | {"extender_oldest_waiting_pod_age_seconds": 900}, []),
    ("a", {"extender_plan_version": 4}, ["PlansDiffer"]),
    ("ab", {"extender_plan_version": 1}, []),
    ("a", {"extender_policy_rejected": 1}, ["PolicyRejected"]),
    ("a", {"extender_rejected_rules": 2}, ["RuleRejected"]),
    ("a", {"extender_excess_pods": 2}, ["RuleBroken"]),
    ("a", {"extender_failed_move_workloads": 1}, ["MoveFailed"]),
    ("a", {"extender_configuration_warnings": 1}, ["SchedulerMisconfigured"]),
    ("a", {"extender_feed_current": 0}, ["FeedNotCurrent"]),
    ("a", {"extender_missing_rights": 1}, ["MissingRights"]),
    ("ab", {"extender_plugin_gpu_unhealthy_cards": 1}, ["GPUUnhealthy"]),
    ("ab", {"extender_plugin_gpu_vanished_cards": 1}, ["GPUVanished"]),
    ("ab", {"extender_plugin_gpu_quota_used": 950}, ["GPUQuotaAlmostFull"]),
    ("ab", {"extender_plugin_gpu_quota_allowed": 0}, []),
]


@pytest.fixture(scope="module")
def rules(render):
    values = {"enabled": True, "runbookUrl": "https://wiki.example.com/alerts"}
    return render(prometheusRule=values)["PrometheusRule", "kube-extender"]["spec"]


@pytest.fixture
def expect(rules, tmp_path):
    """`changed` has a replica's values by metric, a minute apart. `firing` is by minute."""

    def expect(replicas, changed, firing):
        series = [
            {
                "series": f'{name}{{job="{job}",pod="{pod}"{LABELS.get(name, "")}}}',
                "values": changed[name] if pod in replicas and name in changed else f"{value}x60",
            }
            # Another installation, which is healthy, must hide nothing.
            for job, pod in [("ops/kube-extender", "a"), ("ops/kube-extender", "b"), ("x/y", "c")]
            for name, value in HEALTHY.items()
        ]
        checks = [
            {
                "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [
                    {"labels": f'{{alertname="KubeExtender{name}"}}', "value": 1} for name in names
                ],
            }
            for minute, names in firing.items()
        ]
        test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
        cases = tmp_path / "cases.yaml"
        cases.write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
        subprocess.run(["promtool", "test", "rules", cases], check=True)

    return expect


@pytest.mark.parametrize(("replicas", "fault", "alerts"), FAULTS, ids=str)
def test_fault_fires_its_alerts_only_if_it_lasts(expect, replicas, fault, alerts):
    # It lasts for two minutes, clears, and returns for good in the tenth.
    changed = {
        name: f"{HEALTHY[name]} {value} {value} {HEALTHY[name]}x6 {value}x20"
        for name, value in fault.items()
    }
    expect(replicas, changed, {2: [], 9: [], 16: alerts})


def test_long_wait_fires(expect):
    changed = {name: f"{value}x30" for name, value in WAITING.items()}
    changed["extender_oldest_waiting_pod_age_seconds"] = "0+60x30"
    expect("a", changed, {15: [], 18: ["PodWaitingTooLong"]})


def test_process_that_is_up_at_every_scrape_but_keeps_dying_fires(expect):
    expect("a", {"process_start_time_seconds": "100x3 200x3 300x50"}, {20: []})
    changed = {"process_start_time_seconds": "100x3 200x3 300x3 400x50"}
    expect("a", changed, {20: ["KeepsRestarting"], 50: []})


def test_alerts_that_mean_nothing_can_bind_are_critical(rules):
    [group] = rules["groups"]
    critical = {
        rule["alert"] for rule in group["rules"] if rule["labels"]["severity"] == "critical"
    }
    names = "Down", "AllGatesClosed", "LeaseFailing", "BindsStalled", "NoBinder"
    assert critical == {f"KubeExtender{name}" for name in names}


def test_each_alert_links_to_its_section_of_the_manual(rules):
    page = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
    sections = re.findall(r"(?m)^#+ (KubeExtender\w+)$", page)
    [group] = rules["groups"]
    assert [rule["annotations"]["runbook_url"] for rule in group["rules"]] == [
        f"https://wiki.example.com/alerts#{section.lower()}" for section in sections
    ]
