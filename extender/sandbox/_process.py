"""Child processes with captured logs, which never outlive their sandbox."""

import errno
import itertools
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from extender.sandbox._errors import SandboxError
from extender.sandbox._wait import wait_until

T = TypeVar("T")

_MAX_CLAIMS = 64
_claims: deque[int] = deque()  # the descriptors that reserve the latest ports


class Workspace:
    """A private directory and a process group. Both go when it closes, or when its owner dies."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="extender-sandbox-"))
        self.processes: list[Process] = []
        self._serial = itertools.count(1)
        self._reaper = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).with_name("_reaper.py"), self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.group = self._reaper.pid

    def new_file(self, name: str, text: str = "") -> Path:
        path = self.directory / f"{next(self._serial)}-{name}"
        path.write_text(text)
        return path

    def close(self) -> None:
        os.killpg(self.group, signal.SIGKILL)
        self._reaper.communicate()
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.directory, ignore_errors=True)


class Process:
    """A running program. Its standard output and error are its `log`."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self._workspace, self._command, self._env, self._cwd = workspace, command, env, cwd
        self._spawn()
        workspace.processes.append(self)

    def _spawn(self) -> None:
        self.log_path = self._workspace.new_file(f"{self.name}.log")
        with self.log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                cwd=self._cwd,
                process_group=self._workspace.group,
            )

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    @property
    def log(self) -> str:
        """What it has printed since it last started."""
        return self.log_path.read_text(errors="replace")

    def log_lines(self, *fragments: str) -> list[str]:
        """The lines that contain every fragment."""
        return [line for line in self.log.splitlines() if all(f in line for f in fragments)]

    def wait_for_log(self, *fragments: str, timeout: float = 30) -> str:
        """The first line that contains every fragment, once there is one."""
        what = f"a log line with {' and '.join(fragments)}"
        return self._wait_until(lambda: self.log_lines(*fragments), what, timeout)[0]

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        """Wait for it to exit, and return its exit code."""
        return self._popen.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Send SIGTERM, and return the exit code."""
        self._popen.terminate()
        return self.wait(timeout)

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()

    def restart(self) -> Self:
        """Kill it, if it runs, and run the same command again with a new log."""
        self.kill()
        self._spawn()
        return self

    def _wait_until(self, condition: Callable[[], T | None], what: str, timeout: float) -> T:
        """Like `wait_until`, but it gives up once the process has exited, and quotes its log."""

        def poll() -> T | None:
            code = self._popen.poll()  # Read first: its last words may be what is awaited.
            if not (result := condition()) and code is not None:
                raise SandboxError(f"{self.name} exited with code {code}:\n{self._tail()}")
            return result

        try:
            return wait_until(poll, what, timeout=timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error} from {self.name}:\n{self._tail()}") from None

    def _tail(self) -> str:
        return "\n".join(self.log.splitlines()[-20:])


class Server(Process):
    """A process that serves health and metrics at `url`, which a restart keeps."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[str | Path],
        *,
        url: str,
        ready_path: str = "/readyz",
        tls: ssl.SSLContext | None = None,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        super().__init__(workspace, name, command, env=env, cwd=cwd)
        self.url = url
        self._ready_path = ready_path
        self._http = urllib3.PoolManager(
            headers=headers, ssl_context=tls, maxsize=32, retries=False, timeout=120
        )

    def request(
        self, method: str, path: str, body: bytes | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Send one request. An error status is returned, not raised."""
        headers = {**self._http.headers, "Content-Type": "application/json"}
        return self._http.request(method, self.url + path, body=body, headers=headers)

    @property
    def ready(self) -> bool:
        return self._answers(self._ready_path)

    def wait_ready(self, timeout: float = 60) -> Self:
        self._wait_until(lambda: self.ready, "readiness", timeout)
        return self

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have this name and these labels; 0 if there are none."""
        text = self.request("GET", "/metrics").data.decode()
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def _answers(self, path: str) -> bool:
        try:
            return self._http.request("GET", self.url + path, timeout=5).status == 200
        except urllib3.exceptions.HTTPError:
            return False


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it meanwhile.

    It stays unbound while its server starts or restarts, so an abstract socket of its name keeps
    it from the sandboxes of other processes.
    """
    while True:
        port = random.SystemRandom().randrange(15000, 32768)
        with socket.socket() as probe, socket.socket(socket.AF_UNIX) as claim:
            try:
                probe.bind(("127.0.0.1", port))
                claim.bind(f"\0kube-extender-port-{port}")
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise
            _claims.append(claim.detach())
        if len(_claims) > _MAX_CLAIMS:
            os.close(_claims.popleft())
        return port
