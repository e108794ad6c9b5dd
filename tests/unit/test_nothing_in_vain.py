"""Whole extenders in a toy cluster on virtual time, under seeded events and failovers.

The properties are in tests/support/toy/judge.py. SEEDS=300 tries more seeds than the suite does.
"""

import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tests.support.toy.run import run
from tests.support.toy.scenarios import (
    KINDS,
    preemptors_in_one_zone,
    preemptors_of_many_sizes,
    tightened_caps,
)

SEEDS = int(os.environ.get("SEEDS", "8"))
EXERCISED = [
    "binds with cards",
    "binds with volumes",
    "evictions beside another's",
    "failovers during an eviction",
    "landings after an eviction",
    "landings after a move",
    "landings after moves",
    "landings after a scale-up",
    "marks",
    "moves for repair",
    "moves for room",
    "rule edits",
]


@pytest.fixture(scope="module")
def process():
    """The order of a set of names must be the same in each run, or a seed would fix nothing."""
    with (
        pytest.MonkeyPatch.context() as patch,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        patch.setenv("PYTHONHASHSEED", "0")
        yield pool


@pytest.mark.timeout(300 + 20 * SEEDS)
def test_nothing_is_done_in_vain(process):
    counts, faults = Counter(), {}
    for seed, result in enumerate(process.map(run, range(SEEDS))):
        counts += result.counts
        faults |= {seed: result.faults} if result.faults else {}

    print(dict(counts))
    assert faults == {}
    assert [name for name in EXERCISED if not counts[name]] == []


@pytest.mark.parametrize(
    ("mutation", "kind", "fault"),
    [
        ("hold_gives_a_right_everywhere", preemptors_of_many_sizes, "an eviction in vain"),
        ("free_room_goes_to_the_oldest", preemptors_in_one_zone, "an eviction in vain"),
        ("destination_is_not_held", tightened_caps, "a move in vain"),
    ],
)
def test_a_safeguard_that_is_taken_out_is_missed(process, mutation, kind, fault):
    """Any change to the extender's timing makes a seed another story, so it tries several."""
    for seed in range(KINDS.index(kind), 30 * len(KINDS), len(KINDS)):
        if any(fault in each for each in process.submit(run, seed, mutation).result().faults):
            assert process.submit(run, seed).result().faults == []
            return
    pytest.fail("no seed found it")
