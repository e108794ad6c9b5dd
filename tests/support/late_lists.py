"""Makes the API server answer lists as of a moment ago, as it does on kine."""

import json
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode


@contextmanager
def late_pod_lists(api, proxy, seconds):
    """Yields the list of requests that got an older answer than the API server gave."""
    history, late, done = [], [], threading.Event()

    def note_revision():
        listed = api.request("GET", "/api/v1/pods?limit=1")
        history.append((time.monotonic(), listed["metadata"]["resourceVersion"]))

    def keep_noting():
        while not done.wait(0.1):
            note_revision()

    def rewritten(request, body):
        if not request.is_a("list", "pods"):
            return body
        old = [revision for at, revision in history if at <= time.monotonic() - seconds]
        revision = old[-1] if old else history[0][1]
        if revision != json.loads(body)["metadata"]["resourceVersion"]:
            late.append(request)
        query = {**request.query, "resourceVersion": revision, "resourceVersionMatch": "Exact"}
        return json.dumps(api.request("GET", f"/api/v1/pods?{urlencode(query)}")).encode()

    note_revision()
    (noting := threading.Thread(target=keep_noting)).start()
    proxy._rewritten = rewritten
    try:
        yield late
    finally:
        del proxy._rewritten
        done.set()
        noting.join()
