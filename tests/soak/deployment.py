"""What is under test: two replicas of kube-scheduler and extender, and a kubelet for each."""

import signal
import subprocess
import time

import urllib3

from extender._server.scheduler_config import scheduler_config
from extender.sandbox import Api, Sandbox
from tests.support.replicas import FOLLOW_PLAN, LEADER_ELECTION, TAKE_LEASE

MAX_STALENESS = 9
_FAILURE_THRESHOLD = 3
_INITIAL_DELAY = 5
_SHORT_BACKOFF = {"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 2}
_PROFILES = scheduler_config(unadvertised=["nvidia.com/gpumem"])["profiles"]
_DEMANDED_EXITS = (0, -signal.SIGTERM, -signal.SIGKILL)


class Witness:
    """A second API server on the same etcd. No fault touches it, but for a restore of etcd.

    The history is read from it, so it has no gaps, and the churn goes through it, so the cluster
    moves on while the replicas' API server is down.
    """

    def __init__(self, sandbox: Sandbox):
        self.server = sandbox._start_api_server()
        self.api = Api(self.server.url, sandbox._token, sandbox._tls)
        headers = {"Authorization": f"Bearer {sandbox._token}"}
        self._http = urllib3.PoolManager(
            headers=headers, ssl_context=sandbox._tls, maxsize=4, retries=False
        )

    def stream(self, path):
        partial = b""
        response = self._http.request("GET", self.api.url + path, preload_content=False)
        for chunk in response.stream():
            *lines, partial = (partial + chunk).split(b"\n")
            yield from lines


class Replica:
    def __init__(self, name, sandbox, proxy, token, flags):
        self.name, self.proxy = name, proxy
        self.extender = sandbox.start_extender(
            FOLLOW_PLAN,
            TAKE_LEASE,
            f"--max-staleness={MAX_STALENESS}s",
            *flags,
            kubeconfig=proxy.kubeconfig(token),
        )
        self.scheduler = sandbox.start_scheduler(
            self.extender,
            config={"leaderElection": LEADER_ELECTION, "profiles": _PROFILES, **_SHORT_BACKOFF},
        )
        self.crashes = []
        self.gave_way = 0
        self._logs = [self.extender.log_path]
        self._http = urllib3.PoolManager(retries=False, timeout=1)

    @property
    def leads(self):
        return self.scheduler.running and "acquired lease" in self.scheduler.log

    @property
    def log(self):
        """Of every extender process that it has had."""
        return "".join(path.read_text() for path in self._logs)

    def resident_mib(self):
        command = ["ps", "-o", "rss=", "-p", str(self.extender.pid)]
        return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1024

    def run_kubelet(self, stop):
        """Restart whatever exits, and a kube-scheduler whose liveness probe fails."""
        failures, started = 0, time.monotonic()
        while not stop.wait(1):
            if not self.extender.running:
                if (code := self.extender.wait()) not in _DEMANDED_EXITS:
                    self.crashes.append(f"exited with code {code}: {self.extender.log[-500:]}")
                self._logs.append(self.extender.restart().log_path)
            if not self.scheduler.running:
                self.scheduler.restart()
                failures, started = 0, time.monotonic()
            if time.monotonic() - started > _INITIAL_DELAY:
                status = self._probe()
                failures = 0 if status == 200 else failures + 1
                if failures == _FAILURE_THRESHOLD:
                    self.gave_way += status == 503
                    self.scheduler.send_signal(signal.SIGTERM)

    def _probe(self):
        try:
            return self._http.request("GET", f"{self.extender.url}/readyz/leadership").status
        except urllib3.exceptions.HTTPError:
            return None
