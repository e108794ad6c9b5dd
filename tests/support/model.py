"""A cache and its rules with no API server, for the tests that reach below `extender.testing`."""

import functools
import json

import msgspec

from extender._engine.engine import Engine
from extender._framework.policy import parse_policy
from extender._framework.registry import load_plugins
from extender._model.metadata import decode_metadata
from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender._plugins import BUILT_IN
from extender._telemetry.logs import log
from extender.testing import node, pod
from tests.support.scenes import policy_text

NOW = 1_800_000_000.0


def make_pod(name, fields=None, **options):
    """`options` are the manifest builder's, and `fields` replace those of the decoded pod."""
    decoded = decode_pod(json.dumps(pod(name, **options)).encode())
    defaults = {"uid": name, "resource_version": "1", "created": NOW}
    return msgspec.structs.replace(decoded, **defaults | (fields or {}))


def make_node(name, **options):
    return decode_node(json.dumps(node(name, **options)).encode())


def make_metadata(name, **metadata):
    return decode_metadata(json.dumps({"metadata": {"name": name, **metadata}}).encode())


def make_policy(rules, plugins=()):
    return _parse(policy_text(*rules), tuple(plugins))


@functools.cache
def _parse(text, plugins):
    return parse_policy(text, load_plugins([*BUILT_IN, *plugins]))


class World:
    def __init__(self, rules=(), nodes=(), pods=(), plugins=(), start=True, clock=None):
        self.now = NOW
        self.events = []
        self.engine = Engine(
            clock.time if clock else lambda: self.now,
            log=log,
            on_node_event=lambda node, *event: self.events.append((node.name, *event)),
        )
        self.cache = self.engine.cache
        self.engine.apply(make_policy(list(rules), plugins))
        for each in nodes:
            self.cache.on_node(None, each)
        self.add(*pods)
        if start:
            list(self.cache.start())

    def add(self, *pods):
        for each in pods:
            self.cache.on_pod(None, each)

    def filter(self, pod, names=None):
        return list(self.engine.filter(pod, names or list(self.cache.nodes)).feasible)

    def scores(self, pod):
        return {name: self.engine.score(pod, each) for name, each in self.cache.nodes.items()}
