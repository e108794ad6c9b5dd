"""Prioritize is answered from what was prepared after filter, only while that is still right."""

import asyncio

import pytest

from extender._scheduling.ranking import Ranking
from tests.support.model import World, make_node, make_pod

SPREAD = {"name": "spread", "plugin": "GroupCap", "args": {"max": 2}}
NAMES = "a", "b"


@pytest.fixture
async def prepared():
    world = World([SPREAD], nodes=map(make_node, NAMES))
    world.cache.on_pod(None, make_pod("old", node="a"))
    ranking, pod = Ranking(world.engine), make_pod("new")
    ranking.priorities(pod, NAMES)
    ranking.expect(pod, NAMES)
    await asyncio.sleep(0)
    return world, ranking, pod


def test_an_unchanged_cluster_is_not_scored_again(prepared):
    world, ranking, pod = prepared
    world.engine.priorities = None
    assert ranking.priorities(pod, NAMES) == (["b"], [5])


def test_a_bind_between_filter_and_prioritize_counts(prepared):
    world, ranking, pod = prepared
    world.engine.admit(make_pod("rival"), "b")
    assert ranking.priorities(pod, NAMES) == ([], [])


def test_a_policy_edit_between_filter_and_prioritize_counts(prepared):
    world, ranking, pod = prepared
    world.engine.apply(())
    assert ranking.priorities(pod, NAMES) == ([], [])


def test_other_nodes_get_their_own_scores(prepared):
    _, ranking, pod = prepared
    assert ranking.priorities(pod, ("b",)) == ([], [])
