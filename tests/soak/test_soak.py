import pytest

from tests.soak.faults import WEIGHTS
from tests.soak.soak import run


@pytest.mark.timeout(900)
def test_short_soak_with_every_kind_of_fault_breaks_nothing():
    report = run(seed=1, faults=len(WEIGHTS), binds=500)

    assert {claim: found for claim, found in report.violations.items() if found} == {}
    assert report.faults.keys() == WEIGHTS.keys()
    assert report.binds >= 500
    exercised = "volumes provisioned", "evictions", "binds with a card", "moves", "nodes added"
    assert [name for name in exercised if not report.figures[name]] == []
