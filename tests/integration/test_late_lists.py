"""An API server whose lists are two seconds old has not been restored, and takes back no bind."""

from extender.sandbox import node, wait_until
from tests.support.late_lists import late_pod_lists
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker, placements, wait_for_status

FLAGS = "--max-staleness=15s", "--sync-timeout=30s"


def test_late_probes_are_not_taken_for_a_restore(api, proxy, serve):
    api.create_all([node("a"), broker("busy", "a")])
    extender = serve(*FLAGS)

    with late_pod_lists(api, proxy, seconds=2) as late:

        def probed_under_churn():
            api.patch("Pod", "busy", {"metadata": {"labels": {"seen": str(next(changes))}}})
            return len(late) >= 3

        changes = iter(range(10**6))
        wait_until(probed_under_churn, timeout=60)

    assert not extender.log_lines("Storage may have gone back")
    assert not extender.log_lines("Closed the gate")


def test_a_late_list_does_not_free_the_slot_of_a_pod_that_was_just_bound(api, proxy, serve):
    api.create_all([node("a"), node("b")])
    first, second = api.create_all([broker("first"), broker("second")])
    extender = serve(*FLAGS, policy=ONE_PER_NODE)

    with late_pod_lists(api, proxy, seconds=2):
        assert extender.bind(first, "a") is None
        wait_for_status(extender, pods=1, reservations=0)
        with proxy.hold_events("pods"):  # so that no watch makes up for the list
            proxy.expire_watches("pods", times=1)
            proxy.cut_watches("pods")
            wait_until(lambda: len(extender.log_lines('"Listed"', 'resource="pods"')) == 2)

            assert (extender.bind(second, "a") or "").startswith(REFUSED)
            assert extender.bind(second, "b") is None

    assert placements(api) == {"first": "a", "second": "b"}
