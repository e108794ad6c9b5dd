"""A pod is moved only if its controller would make another like it."""

import json

import pytest

from extender._model.pod import Owner
from extender._scheduling.room.moves.controllers import Controllers
from extender.testing import pod
from tests.support.model import make_pod


class Client:
    def __init__(self, template):
        self.controller = {
            "metadata": {"name": "web", "uid": "web"},
            "spec": {"template": template},
        }

    async def get(self, resource, namespace, name):
        return json.dumps(self.controller).encode()


@pytest.mark.parametrize(
    ("options", "objection"),
    [
        ({"requests": {"cpu": 1}}, None),
        ({}, None),
        ({"requests": {"cpu": 2}}, "the pod's successor would request more than the pod does"),
        ({"node": "a"}, "the workload's template names a node"),
    ],
)
async def test_the_template_must_make_a_pod_that_fits_the_held_place(options, objection):
    owner = {"owner": Owner("ReplicaSet", "web", "web")}
    running = make_pod("web-1", owner, node="a", requests={"cpu": 1})

    assert await Controllers(Client(pod("template", **options))).objection(running, 1) == objection
