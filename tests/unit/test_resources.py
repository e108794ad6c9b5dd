import json

import pytest

from extender._model.pod import decode_pod


def container(name="main", requests=None, limits=None, **fields):
    return {"name": name, "resources": {"requests": requests, "limits": limits}, **fields}


def decode(*containers, status=None, **spec):
    spec = {"containers": containers, **spec}
    manifest = {"metadata": {"name": "p"}, "spec": spec, "status": status or {}}
    return decode_pod(json.dumps(manifest).encode())


SIDECAR = container("sidecar", {"cpu": "250m"}, restartPolicy="Always")
INIT = container("init", {"cpu": "5"})


@pytest.mark.parametrize(("order", "cpu"), [([SIDECAR, INIT], 5250), ([INIT, SIDECAR], 5000)])
def test_an_init_container_runs_beside_only_the_earlier_sidecars(order, cpu):
    assert decode(container(requests={"cpu": "4"}), initContainers=order).requests["cpu"] == cpu


def test_sidecars_add_to_the_containers():
    assert (
        decode(container(requests={"cpu": "4"}), initContainers=[SIDECAR]).requests["cpu"] == 4250
    )


def test_amounts_are_summed_before_they_are_rounded():
    half = {"memory": "500m"}
    assert decode(container("a", half), container("b", half)).requests["memory"] == 1


def test_pod_level_requests_replace_only_the_resources_they_may_name():
    pod = decode(
        container(requests={"cpu": "1", "memory": "1Ki", "example.com/gpu": "1"}),
        resources={"requests": {"cpu": "3", "example.com/gpu": "9"}},
        overhead={"cpu": "100m"},
    )
    assert pod.requests == {"cpu": 3100, "memory": 1024, "example.com/gpu": 1}


def test_overhead_joins_only_the_limits_that_are_set():
    pod = decode(container(limits={"cpu": "1"}), overhead={"cpu": "100m", "memory": "1Ki"})
    assert pod.limits == {"cpu": 1100}
    assert pod.requests == {"cpu": 100, "memory": 1024}


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}


@pytest.mark.parametrize(
    ("spec", "actual", "allocated", "status", "cpu"),
    [
        ("3", "1", "2", {}, 3000),
        ("1", "3", "2", {}, 3000),
        ("1", "2", "3", {}, 3000),
        ("9", "1", "2", INFEASIBLE, 2000),
        ("9", "1", "1", {"resize": "Infeasible"}, 1000),
    ],
)
def test_a_resizing_container_counts_at_its_largest(spec, actual, allocated, status, cpu):
    statuses = [container(requests={"cpu": actual}, allocatedResources={"cpu": allocated})]
    pod = decode(
        container(requests={"cpu": spec}), status={"containerStatuses": statuses, **status}
    )
    assert pod.requests["cpu"] == cpu


def test_an_ordinary_init_containers_status_is_ignored():
    status = {"initContainerStatuses": [container("init", {"cpu": "9"})]}
    assert decode(container(), initContainers=[INIT], status=status).requests["cpu"] == 5000


def test_a_request_stands_in_for_each_missing_limit():
    pod = decode(
        container("a", {"cpu": "1", "memory": "1"}, {"cpu": "2", "memory": "1"}),
        container("b", {"cpu": "500m", "memory": "1"}, {"memory": "2"}),
    )
    assert pod.limits == {"cpu": 2000, "memory": 3}
    assert pod.limits_or_requests == {"cpu": 2500, "memory": 3}
    assert pod.limited == {"memory"}


def test_a_pod_level_limit_bounds_every_container():
    pod = decode(container(requests={"cpu": "1"}), resources={"limits": {"cpu": "2"}})
    assert (pod.limits_or_requests["cpu"], pod.limited) == (2000, {"cpu"})


@pytest.mark.parametrize(
    ("spec", "actual", "status", "cpu"), [(64, 2, INFEASIBLE, 2), (1, 8, {}, 8)]
)
def test_a_pod_that_is_resized_as_a_whole_counts_as_its_containers_would(spec, actual, status, cpu):
    def both(amounts):
        return {"requests": amounts, "limits": amounts}

    applied = {
        "resources": both({"cpu": actual, "memory": 9}),
        "allocatedResources": {"cpu": actual},
    }
    pod = decode(
        container(requests={"memory": 1}), resources=both({"cpu": spec}), status=applied | status
    )
    assert (pod.requests, pod.limits) == ({"cpu": 1000 * cpu, "memory": 1}, {"cpu": 1000 * cpu})
