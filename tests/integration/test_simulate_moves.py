"""`extender simulate` under `move: true` and `repair: true`."""

from collections import Counter

import msgspec

from extender._cli.simulate_report import print_report
from extender._simulation.result import Result
from extender.sandbox import node
from tests.support.commands import words
from tests.support.workloads import answer_of, manifest, running, save, save_policy, workload

FIT = {"name": "fit", "plugin": "ResourceFit", "move": True}


def cap(app):
    match = {"podSelector": {"matchLabels": {"app": app}}}
    return {"name": app, "plugin": "GroupCap", "match": match, "args": {"max": 1}, "repair": True}


def replicas(kind, app, nodes, **options):
    return [
        running(f"{app}-{n}", on, (kind, app), labels={"app": app}, **options)
        for n, on in enumerate(nodes)
    ]


def budget(app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return manifest("policy/v1", "PodDisruptionBudget", app, spec=spec)


def ask(tmp_path, rules, cluster, **questions):
    flags = []
    for name, objects in {"snapshot": cluster, **questions}.items():
        flags += [f"--{name}", save(tmp_path / f"{name}.yaml", objects)]
    answer = answer_of(save_policy(tmp_path / "policy.yaml", rules), *flags)
    assert "Moves" not in {note["subject"] for note in answer["notes"]}
    return answer, {each["name"]: each for each in answer["workloads"]}


def counts(entry):
    return tuple(entry[field] for field in ("placed", "pending", "evicted", "moved"))


def test_a_large_pod_is_placed_by_a_move_and_a_fill_causes_none(tmp_path, capsys):
    cluster = [*map(node, "abc"), *replicas("ReplicaSet", "web", "abc", requests={"cpu": 2})]
    add = [
        workload("Deployment", "large", requests={"cpu": 8}),
        workload("Deployment", "huge", requests={"cpu": 9}),
    ]
    fill = [workload("Deployment", "more", requests={"cpu": 7})]

    answer, rows = ask(tmp_path, [FIT], cluster, add=add, fill=fill)

    assert counts(answer) == (1, 1, 0, 1)
    assert {name: counts(row) for name, row in rows.items()} == {
        "large": (1, 0, 0, 0),
        "huge": (0, 1, 0, 0),
        "web": (1, 0, 0, 1),
        "more": (0, 0, 0, 0),
    }
    [move] = answer["moves"]
    assert (move["rule"], move["waitingPod"]) == ("fit", "default/large-0")
    assert (rows["large"]["nodes"], rows["web"]["nodes"]) == (
        {move["source"]: 1},
        {move["node"]: 1},
    )
    print_report([msgspec.convert(answer, Result)])
    text = words(capsys.readouterr().out)
    assert "1 placed, 1 pending, 0 evicted, 1 moved." in text
    assert f"{move['pod']} {move['source']} {move['node']} fit default/large-0" in text
    assert "No move would help" in text


def test_repairs_are_listed_with_the_breach_that_would_stay(tmp_path):
    unrouted = {"scheduler": "default-scheduler"}
    cluster = [
        *map(node, "abc"),
        *replicas("ReplicaSet", "web", "aaa", **unrouted),
        *replicas("StatefulSet", "db", "bb", **unrouted),
        *replicas("ReplicaSet", "guarded", "cc", **unrouted),
        budget("web", maxUnavailable=1),
        budget("guarded", maxUnavailable=0),
    ]

    answer, rows = ask(tmp_path, [cap("web"), cap("db"), cap("guarded")], cluster)

    assert counts(answer) == (0, 0, 0, 3)
    assert Counter(move["rule"] for move in answer["moves"]) == {"web": 2, "db": 1}
    assert (counts(rows["web"]), rows["web"]["nodes"]) == ((2, 0, 0, 2), {"b": 1, "c": 1})
    assert list(answer["unrepaired"]) == ["guarded"]
    assert "budget" in answer["unrepaired"]["guarded"]
