import threading
from contextlib import contextmanager


class SharedLock:
    """Many threads may share it, or one may have it alone. One that waits for that goes first."""

    def __init__(self):
        self._entrance, self._changed = threading.Lock(), threading.Condition()
        self._sharers = 0

    @contextmanager
    def shared(self):
        with self._entrance, self._changed:
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self):
        with self._entrance:
            with self._changed:
                self._changed.wait_for(lambda: not self._sharers)
            yield
