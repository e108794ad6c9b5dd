"""The soak can fail: without reservations, its checker must find a broken cap."""

import pytest

from tests.soak.soak import run


@pytest.mark.timeout(600)
def test_the_soak_catches_an_extender_without_reservations():
    # With late watches, nothing but a reservation keeps the next pod out of a slot just taken.
    report = run(seed=1, faults=4, binds=200, only="delay_watches", mutation="no_reservations")

    assert report.violations["no bind broke a cap"]
    assert not report.violations["no extender crashed"]
