"""Stand-ins for the kubelets: each bound pod becomes Ready, and no terminating one ends."""

import threading
from contextlib import suppress

from extender.sandbox import ApiError


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class Kubelets:
    """While `starts(pod)` is false, a pod stays as it is. `seen` has each list that it went by."""

    def __init__(self, api):
        self.starts, self.seen = lambda pod: True, []
        self._api, self._stop = api, threading.Event()
        self._thread = threading.Thread(target=self._work)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stop.set()
        self._thread.join()

    def _work(self):
        while not self._stop.wait(0.3):
            self.seen.append(pods := self._api.list("Pod"))
            for pod in pods:
                if pod["spec"].get("nodeName") and not is_ready(pod) and self.starts(pod):
                    with suppress(ApiError):  # it has gone
                        self._api.set_ready(pod["metadata"]["name"], pod["metadata"]["namespace"])
