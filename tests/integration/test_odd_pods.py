"""Nothing that the API server accepts closes a node."""

from contextlib import suppress

import msgspec
import pytest

from extender.sandbox import node, pod
from tests.support.scenes import ONE_PER_NODE, broker, candidate, wait_for_status

DEPTH = 9900


def with_a_long_limit(api):
    api.create(broker("odd", "a", requests={"cpu": 1}, limits={"cpu": "1" * 130}))


def with_the_year_zero(api):
    api.create(broker("odd", "a"))
    since = {"status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}
    status = {"conditions": [{"type": kind, **since} for kind in ("PodScheduled", "Ready")]}
    api.patch("Pod", "odd", {"status": status}, subresource="status")


def with_deep_managed_fields(api):
    manifest = broker("odd", "a")
    entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    fields = msgspec.Raw('{"f:x":' * DEPTH + "{}" + "}" * DEPTH)
    manifest["metadata"]["managedFields"] = [entry | {"fieldsV1": fields}]
    with pytest.raises(RecursionError):  # in reading the pod as it was stored
        api.create(manifest)


@pytest.fixture(autouse=True)
def _odd_pod_is_deleted(api):
    yield
    with suppress(RecursionError):
        api.delete("Pod", "odd")


@pytest.mark.parametrize(
    "create", [with_a_long_limit, with_the_year_zero, with_deep_managed_fields]
)
def test_an_odd_pod_is_counted_like_any_other(api, serve, create):
    api.create_all([node("a"), node("b")])
    watching = serve(policy=ONE_PER_NODE)
    create(api)
    listing = serve(policy=ONE_PER_NODE)

    for extender in watching, listing:
        wait_for_status(extender, pods=1)
        assert extender.feasible(candidate(), "ab") == ["b"]
        assert extender.bind(api.create(pod("web")), "a") is None
        api.delete("Pod", "web")
        assert not extender.log_lines("Failed to")
