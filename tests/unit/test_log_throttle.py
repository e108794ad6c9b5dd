import weakref

from extender._telemetry.logs import LogThrottle
from extender.sandbox import wait_until


class Subject:
    pass


def test_a_subject_is_news_again_only_when_its_news_changes():
    folder = LogThrottle(interval=3600)
    told = [folder.should_log("web", news) for news in ("full", "full", "draining", "draining")]
    assert told == [True, False, True, False]


def test_a_subject_is_forgotten_after_its_interval_so_that_churn_costs_no_memory():
    folder, subject = LogThrottle(interval=0.01), Subject()
    folder.should_log(subject)
    remembered = weakref.ref(subject)
    del subject

    wait_until(lambda: folder.should_log("another") and remembered() is None, timeout=5)
