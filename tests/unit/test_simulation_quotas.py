"""How many more pods a ResourceQuota admits in a simulation."""

import pytest

from extender._simulation.errors import Notes
from extender._simulation.quotas import Quotas
from extender.sandbox import pod

SIZED = {"requests": {"cpu": 1, "example.com/gpu": 1}, "limits": {"cpu": 2, "example.com/gpu": 1}}
ACROSS = {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]}
TRIED = 9


def of_class(operator):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}
    return {"hard": {"pods": 3}, "scopeSelector": {"matchExpressions": [scope]}}


@pytest.mark.parametrize(
    ("spec", "options", "admitted"),
    [
        ({"hard": {"cpu": "3500m"}}, SIZED, 2),
        ({"hard": {"limits.cpu": 4, "count/pods": 5}}, SIZED, 1),
        ({"hard": {"requests.example.com/gpu": 4}}, SIZED, 3),
        ({"hard": {"limits.example.com/gpu": 1, "services": 0}}, SIZED, TRIED),
        ({"hard": {"requests.example.com/gpu": 0}}, {}, TRIED),
        ({"hard": {"requests.memory": "1Ti"}}, SIZED, 0),
        ({"hard": {"pods": 3}}, {"namespace": "other"}, TRIED),
        ({"hard": {"pods": 3}, "scopes": ["BestEffort"]}, {}, 2),
        ({"hard": {"pods": 3}, "scopes": ["BestEffort"]}, SIZED, TRIED),
        ({"hard": {"pods": 3}, "scopes": ["NotBestEffort"]}, SIZED, 2),
        ({"hard": {"pods": 3}, "scopes": ["Terminating"]}, {}, TRIED),
        (
            {"hard": {"pods": 3}, "scopes": ["CrossNamespacePodAffinity"]},
            {"affinity": {"podAffinity": ACROSS}},
            2,
        ),
        (of_class("In"), {"priorityClassName": "high"}, 2),
        (of_class("In"), {}, TRIED),
        (of_class("NotIn"), {}, 2),
    ],
)
def test_a_quota_admits_what_is_left_beside_one_pod(spec, options, admitted):
    quotas = Quotas([{"metadata": {"name": "team", "namespace": "default"}, "spec": spec}], Notes())
    quotas.count([pod("old", **options)])
    assert [quotas.charge(pod("new", **options)) for _ in range(TRIED)].count(None) == admitted
