"""Memory follows what exists, whatever has been sent."""

import re
from pathlib import Path

from extender.sandbox import node, pod
from tests.support.scenes import candidate, wait_for_status


def mebibytes(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def test_rewritten_annotations_are_not_kept(sandbox, api):
    api.create_all([node("a"), *(pod(f"p{n}", node="a") for n in range(10))])
    extender = sandbox.start_extender()
    before = mebibytes(extender)

    for n in range(200):  # 50 MB in all
        api.patch("Pod", f"p{n % 10}", {"metadata": {"annotations": {"big": f"{n:05}" * 50_000}}})
    api.delete_all("Pod")

    wait_for_status(extender, pods=0)
    assert mebibytes(extender) - before < 25


def test_large_pods_that_are_only_asked_about_are_not_kept(sandbox, api):
    api.create(node("a"))
    extender = sandbox.start_extender()
    before = mebibytes(extender)

    for n in range(200):  # 200 MB, of which half passes and half is refused
        large = candidate(annotations={"big": f"{n:05}" * 200_000})
        large["metadata"]["uid"] = f"uid-{n}"
        extender.filter(large, ["a" if n % 2 else "unknown"])

    assert mebibytes(extender) - before < 80


def test_more_nodes_than_any_cluster_has_are_refused_before_they_are_decoded(sandbox):
    extender = sandbox.start_extender()
    before = mebibytes(extender, "VmHWM")
    start, count = b'{"Pod":{"metadata":{"name":"p"}},', 1_000_000
    names = b'"NodeNames":[%s"n"]}' % (b'"name",' * count)
    nodes = b'"Nodes":{"items":[%s{}]}}' % (b'{"metadata":{"name":"n"}},' * (count // 4))
    victims = b'"NodeNameToMetaVictims":{%s"n":{}}}' % b"".join(
        b'"%d":{},' % n for n in range(count)
    )

    for path, rest in ("/filter", names), ("/prioritize", nodes), ("/preempt", victims):
        response = extender.request("POST", path, start + rest)
        assert response.status == 413
        assert "more nodes than any cluster" in response.json()["Error"]

    assert mebibytes(extender, "VmHWM") - before < 60
