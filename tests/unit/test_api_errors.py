import json

import pytest

from extender._kube.errors import api_error
from extender._kube.resource import Resource


@pytest.mark.parametrize(
    ("causes", "blames_rbac"), [([], True), ([{"reason": "NamespaceTerminating"}], False)]
)
def test_403_from_a_terminating_namespace_is_not_blamed_on_rbac(causes, blames_rbac):
    body = json.dumps({"code": 403, "message": "forbidden", "details": {"causes": causes}})
    error = api_error("create", Resource("v1", "events"), body.encode(), 403)
    assert ("grant the RBAC verb 'create'" in str(error)) == blames_rbac
