"""Stands in for the API server at 150,000 pods, with copies of what the real one returned.

Only Leases are passed on to the real one.
"""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from bench import workload
from extender.sandbox import ApiError

NODES = 5000
PAGE = 500
LISTED_AT = 9  # above every listed object's, or storage would seem to have gone back


class Recording:
    """One stored node per zone, and one running pod per shape."""

    def __init__(self, api):
        self.api = api
        self._nodes = [self._blank(api.create(workload.worker(n))) for n in range(3)]
        self._pods, self._new_pods = [], []
        for shape in range(workload.SHAPES):
            name = f"recorded-{shape}"
            created = api.create(workload.replica(name, shape, on="the-node"))
            self._new_pods.append(self._blank(created))
            api.set_ready(name)
            self._pods.append(self._blank(api.get("Pod", name)))

    def node(self, index):
        return self._fill(self._nodes[index % 3], workload.node_name(index), 1)

    def pod(self, index, version, *, ready=True, bound=True):
        # Seven is coprime to the number of nodes, and the division mixes the shapes on each.
        template = (self._pods if ready else self._new_pods)[
            (index + index // NODES) % workload.SHAPES
        ]
        node = workload.node_name(index * 7 % NODES) if bound else ""
        return self._fill(template.replace("the-node", node), f"pod-{index}", version)

    def _blank(self, stored):
        name = stored["metadata"]["name"]
        stored["metadata"] |= {"uid": "the-uid", "resourceVersion": "the-version"}
        return json.dumps(stored, separators=(",", ":")).replace(name, "the-name")

    def _fill(self, template, name, version):
        uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        filled = template.replace("the-name", name).replace("the-uid", uid)
        return filled.replace("the-version", str(version)).encode()


class Replay(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, recording, pods):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.recording, self.pods = recording, pods
        self.pages = {"nodes": _paginate([recording.node(n) for n in range(NODES)])}
        self.events, self.changed = [], threading.Condition()  # of pods, each at the next revision
        self.set_version(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def set_version(self, version):
        """Change every pod, which is the worst that a relist can find."""
        self.pages["pods"] = _paginate([self.recording.pod(n, version) for n in range(self.pods)])

    @property
    def revision(self):
        return LISTED_AT + len(self.events)

    def bind(self, index):
        with self.changed:
            self.send("ADDED", self.recording.pod(index, self.revision + 1, ready=False))

    def send(self, kind, stored):
        with self.changed:
            self.events.append(b'{"type":"%s","object":%s}\n' % (kind.encode(), stored))
            self.changed.notify_all()

    def handle_error(self, request, client_address):
        """The extender is killed at the end of each round, with its watches open."""

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


def _paginate(items):
    starts = range(0, len(items) or 1, PAGE)
    return [
        b'"continue":"%s"},"items":[%s]}'
        % (b"%d" % (n + 1) * (start != starts[-1]), b",".join(items[start : start + PAGE]))
        for n, start in enumerate(starts)
    ]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        url, replay = urlsplit(self.path), self.server
        resource, query = url.path.rpartition("/")[2], parse_qs(url.query)
        if "/leases" in url.path:
            self._pass_on()
        elif "watch" in query:
            seconds, version = int(query["timeoutSeconds"][0]), int(query["resourceVersion"][0])
            self._answer(200, b"")
            self._watch(replay.events if resource == "pods" else [], version - LISTED_AT, seconds)
        else:
            listed = query.get("limit") != ["1"] and replay.pages.get(resource)
            page = (listed or _paginate([]))[int(query.get("continue", [0])[0])]
            self._answer(200, b'{"metadata":{"resourceVersion":"%d",%s' % (replay.revision, page))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/leases" in self.path:
            self._pass_on(body)
            return
        if body["kind"] == "Binding":
            self.server.bind(int(body["metadata"]["name"].removeprefix("pod-")))
        self._answer(201, b"{}")

    do_PUT = do_POST

    def _pass_on(self, body=None):
        try:
            stored = self.server.recording.api.request(self.command, self.path, body)
            self._answer(200, json.dumps(stored).encode())
        except ApiError as error:
            self._answer(error.status, b"{}")

    def _watch(self, events, sent, seconds):
        deadline, changed = time.monotonic() + seconds, self.server.changed
        while (left := deadline - time.monotonic()) > 0:
            with changed:
                if len(events) <= sent:
                    changed.wait(left)
            for event in events[sent:]:
                self.wfile.write(event)
                sent += 1

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
