"""Stands in for the API server at 150,000 pods, with copies of what the real one returned."""

import json
import queue
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from bench import workload

NODES = 5000
PAGE = 500


class Recording:
    """One stored node per zone, and one running pod per shape."""

    def __init__(self, api):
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
        self.events = queue.Queue()
        self.set_version(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def set_version(self, version):
        """Change every pod, which is the worst that a relist can find."""
        self.pages["pods"] = _paginate([self.recording.pod(n, version) for n in range(self.pods)])

    def send(self, kind, stored):
        self.events.put(b'{"type":"%s","object":%s}\n' % (kind.encode(), stored))

    def handle_error(self, request, client_address):
        """The extender is killed at the end of each round, with its watches open."""

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


def _paginate(items):
    """At a revision above every object's, or the extender would take storage to have gone back."""
    starts = range(0, len(items) or 1, PAGE)
    return [
        b'{"metadata":{"resourceVersion":"9","continue":"%s"},"items":[%s]}'
        % (b"%d" % (n + 1) * (start != starts[-1]), b",".join(items[start : start + PAGE]))
        for n, start in enumerate(starts)
    ]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        resource, query = url.path.rpartition("/")[2], parse_qs(url.query)
        self.send_response(200)
        self.end_headers()
        if "watch" not in query:
            pages = self.server.pages.get(resource) or _paginate([])
            self.wfile.write(pages[int(query.get("continue", [0])[0])])
            return
        events = self.server.events if resource == "pods" else queue.Queue()
        deadline = time.monotonic() + int(query["timeoutSeconds"][0])
        while (left := deadline - time.monotonic()) > 0:
            try:
                self.wfile.write(event := events.get(timeout=left))
            except queue.Empty:
                return
            if event.startswith(b'{"type":"ERROR"'):
                return

    def log_message(self, *args):
        pass
