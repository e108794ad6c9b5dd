"""ResourceFit agrees with the real kube-scheduler, at the very edge of fitting.

Each generated pod is bound to a node of its own, and the extender is asked, by bisection, how much
room is left there. A plain kube-scheduler must then refuse a pod that wants one unit more, and
place one that wants exactly that. The test itself does no resource arithmetic.
"""

import random

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import placements

SEED, CASES = 1, 60
WIDGET = "example.com/widget"
ALLOCATABLE = {"cpu": "64", "memory": "64Gi", "ephemeral-storage": "100G", WIDGET: "100"}
UNITS = {"cpu": "m", "memory": "", "ephemeral-storage": "", WIDGET: ""}
BYTES = ["1Ki", "1.1Ki", "0.1Gi", "128974848000m", "1e6", "1.5G", "129M", "1500m", "1E3", "7"]
QUANTITIES = {
    "cpu": ["100m", ".5", "0.1m", "1500u", "1.0005", "2", "1e-3", "250m", "+1", "3.", "0"],
    "memory": BYTES,
    "ephemeral-storage": BYTES,
    WIDGET: ["1", "2", "3000m", "1e1"],
}
OVERHEAD = {"cpu": "125m", "memory": "0.3Mi"}
RUNTIME_CLASS = {
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": OVERHEAD},
}


def some_quantities(rng, resources=QUANTITIES):
    return {name: rng.choice(QUANTITIES[name]) for name in resources if rng.random() < 0.7}


def some_container(rng, name):
    requests = some_quantities(rng)
    limits = {key: value for key, value in requests.items() if key == WIDGET}
    # The API server copies a limit into a missing request.
    resources = (
        {"limits": requests} if rng.random() < 0.2 else {"requests": requests, "limits": limits}
    )
    return {"name": name, "image": "none", "resources": resources}


def some_pod(rng, name, version):
    spec = {
        "containers": [some_container(rng, f"c{i}") for i in range(rng.randint(1, 3))],
        "initContainers": [
            some_container(rng, f"i{i}") | rng.choice([{}, {"restartPolicy": "Always"}])
            for i in range(rng.randint(0, 4))
        ],
    }
    if rng.random() < 0.3:
        spec["runtimeClassName"] = "heavy"
    if version >= (1, 34) and rng.random() < 0.3:
        choices = [{"cpu": "25.0005"}, {"memory": "20.1Gi"}, {"cpu": "30", "memory": "15G"}]
        spec["resources"] = {rng.choice(["requests", "limits"]): rng.choice(choices)}
    return pod(name, node=name, **spec)


def some_resize(rng, manifest):
    """The status of a pod whose containers have other resources than its spec asks for."""

    def statuses(containers):
        return [
            {
                "name": container["name"],
                "resources": {"requests": some_quantities(rng, ["cpu", "memory"])},
                "allocatedResources": some_quantities(rng, ["cpu", "memory"]),
            }
            for container in containers
            if rng.random() < 0.8
        ]

    reason = rng.choice(["Deferred", "Infeasible"])
    return {
        "containerStatuses": statuses(manifest["spec"]["containers"]),
        "initContainerStatuses": statuses(manifest["spec"]["initContainers"]),
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }


def probe(name, target, amounts):
    requests = {resource: f"{amount}{UNITS[resource]}" for resource, amount in amounts.items()}
    limits = {key: value for key, value in requests.items() if key == WIDGET}
    selector = {"kubernetes.io/hostname": target}
    return pod(name, requests=requests, limits=limits, nodeSelector=selector)


def room_according_to(extender, target, resource):
    fits, too_much = 0, 2**37 if resource in ("memory", "ephemeral-storage") else 2**16
    while too_much - fits > 1:
        middle = (fits + too_much) // 2
        if extender.feasible(probe("probe", target, {resource: middle}), [target]):
            fits = middle
        else:
            too_much = middle
    return fits


def test_resource_fit_agrees_with_kube_scheduler_to_the_last_unit(sandbox, api, serve):
    rng, version = random.Random(SEED), sandbox.version
    cases = {f"case-{i}": some_pod(rng, f"case-{i}", version) for i in range(CASES)}
    api.create(RUNTIME_CLASS)
    api.create_all(node(name, resources=ALLOCATABLE) for name in cases)
    api.create_all(cases.values())
    for name, manifest in cases.items():
        if version >= (1, 33) and rng.random() < 0.4:
            manifest["status"] = some_resize(rng, manifest)
            api.patch("Pod", name, {"status": manifest["status"]}, subresource="status")
    extender = serve()
    room = {name: {r: room_according_to(extender, name, r) for r in UNITS} for name in cases}
    sandbox.start_scheduler()

    def verdicts(probes):
        """For each probe, the resources that kube-scheduler finds insufficient."""
        api.create_all(probes.values())
        wait_until(
            lambda: all(
                item["status"].get("conditions")
                for item in api.list("Pod")
                if item["metadata"]["name"] in probes
            ),
            interval=0.2,
        )
        messages = {name: api.scheduling_message(name) for name in probes}
        return {n: [r for r in UNITS if f"Insufficient {r}" in m] for n, m in messages.items()}

    # The larger probes go first, while the room is still free.
    for prefix, excess, expected in [("over", 1, list(UNITS)), ("exact", 0, [])]:
        probes = {
            f"{prefix}-{name}": probe(
                f"{prefix}-{name}", name, {r: amount + excess for r, amount in room[name].items()}
            )
            for name in cases
        }
        answers = verdicts(probes)
        disagreements = [
            (cases[name], room[name], answers[f"{prefix}-{name}"])
            for name in cases
            if answers[f"{prefix}-{name}"] != expected
        ]
        assert not disagreements, f"{len(disagreements)} of {CASES}, such as {disagreements[0]}"
    assert len(placements(api)) == 2 * CASES
