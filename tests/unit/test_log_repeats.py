import weakref

from extender._telemetry.logs import Repeats
from extender.sandbox import wait_until


class Subject:
    pass


def test_a_subject_is_news_again_only_when_its_news_changes():
    folder = Repeats(interval=3600)
    told = [folder.is_news("web", news) for news in ("full", "full", "draining", "draining")]
    assert told == [True, False, True, False]


def test_a_subject_is_forgotten_after_its_interval_so_that_churn_costs_no_memory():
    folder, subject = Repeats(interval=0.01), Subject()
    folder.is_news(subject)
    remembered = weakref.ref(subject)
    del subject

    wait_until(lambda: folder.is_news("another") and remembered() is None, timeout=5)
