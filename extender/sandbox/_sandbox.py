"""The control plane, and the processes that can be started against it."""

import json
import os
import secrets
import ssl
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from extender._manifests import SCHEDULER_NAME
from extender._server.scheduler_config import scheduler_config
from extender.sandbox._api import Api
from extender.sandbox._binaries import find_binaries
from extender.sandbox._errors import SandboxError
from extender.sandbox._extender import Extender
from extender.sandbox._pki import Certificate, issue
from extender.sandbox._process import Process, Server, Workspace, free_port

# etcd wants host:port even for a Unix socket. This is a file in the sandbox's private directory.
_ETCD = "unix://etcd:2379"


class Sandbox:
    """etcd and kube-apiserver, with RBAC on, from `__enter__` to `__exit__`.

    `version` defaults to EXTENDER_KUBERNETES_VERSION, then to the programs in KUBEBUILDER_ASSETS,
    then to the newest that is tested. Nothing is left behind, even if this process is killed.
    """

    directory: Path
    kubeconfig: Path
    """An administrator's."""
    api: Api
    api_server: Server
    _extender_type = Extender

    def __init__(self, version: str | None = None, *, api_server_flags: Sequence[str] = ()) -> None:
        self._version = version
        self._api_server_flags = api_server_flags

    def __enter__(self) -> Self:
        self._binaries = find_binaries(self._version)
        self._workspace = Workspace()
        self.directory = self._workspace.directory
        try:
            self._start()
        except BaseException:
            self._workspace.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._workspace.close()

    @property
    def kubectl(self) -> Path:
        return self._program("kubectl")

    @cached_property
    def version(self) -> tuple[int, int]:
        """The API server's major and minor version."""
        major, minor, _ = self.api.request("GET", "/version")["gitVersion"][1:].split(".", 2)
        return int(major), int(minor)

    @property
    def processes(self) -> list[Process]:
        """Every process started so far, oldest first."""
        return list(self._workspace.processes)

    def start_extender(
        self,
        *flags: str | Path,
        policy: str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] | None = None,
        mutual_tls: bool = False,
        wait: bool = True,
    ) -> Extender:
        """Run `extender serve` with `flags` and, if `wait`, wait for its gate to open.

        `policy` is a file, YAML text, a whole policy, or just its list of rules. `mutual_tls`
        admits only clients with a `certificate()` of this sandbox. It takes a binder Lease only
        if `flags` or `env` name one, so that no test waits for that of a process it has killed.
        """
        address = f"127.0.0.1:{free_port()}"
        command: list[str | Path] = [sys.executable, "-m", "extender", "serve"]
        command += ["--listen", address, "--kubeconfig", kubeconfig or self.kubeconfig]
        if policy is not None:
            command += ["--policy", self._policy_file(policy)]
        if mutual_tls:
            command += ["--tls-cert", self._serving.cert, "--tls-key", self._serving.key]
            command += ["--client-ca", self._serving.ca]
        # The caller's own EXTENDER_* settings are for some other cluster.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EXTENDER_")}
        settings = [*map(str, flags), *(env or ())]
        if not any(s.startswith(("--binder-lease", "EXTENDER_BINDER_LEASE")) for s in settings):
            inherited["EXTENDER_NO_BINDER_LEASE"] = "true"
        extender = self._extender_type(
            self._workspace,
            "extender",
            [*command, *flags],
            url=f"{'https' if mutual_tls else 'http'}://{address}",
            tls=self._serving.client_context() if mutual_tls else None,
            env={**inherited, "no_proxy": "127.0.0.1", **(env or {})},
        )
        return extender.wait_ready() if wait else extender

    def start_scheduler(
        self,
        extender: Extender | str | None = None,
        *,
        name: str = SCHEDULER_NAME,
        qps: int = 1000,
        config: Mapping[str, Any] | None = None,
        extender_config: Mapping[str, Any] | None = None,
        kubeconfig: Path | None = None,
        flags: Sequence[str] = (),
    ) -> Server:
        """Run kube-scheduler as `extender scheduler-config` sets it up, without leader election.

        `extender` is a process, any extender's URL, or None for a plain kube-scheduler. `config`
        replaces fields of the KubeSchedulerConfiguration (`percentageOfNodesToScore`,
        `leaderElection`), and `extender_config` fields of its extender (`tlsConfig`, `bindVerb`).
        """
        url = extender.url if isinstance(extender, Extender) else extender
        settings = scheduler_config(
            url=url or "http://127.0.0.1", scheduler_name=name, version=self.version
        )
        entry = {**settings["extenders"][0], **(extender_config or {})}
        connection = {
            "kubeconfig": str(kubeconfig or self.kubeconfig),
            "qps": qps,
            "burst": 2 * qps,
        }
        settings |= {
            "extenders": [entry] if url else [],
            "clientConnection": connection,
            "leaderElection": {"leaderElect": False},
            **(config or {}),
        }
        file = self._workspace.new_file("scheduler.yaml", yaml.safe_dump(settings))
        return self._start_component("kube-scheduler", f"--config={file}", *flags)

    def certificate(self, name: str) -> Certificate:
        """A new certificate from this sandbox's authority."""
        return issue(self.directory, f"{name}-{secrets.token_hex(4)}", self._authority)

    def write_kubeconfig(
        self,
        *,
        server: str | None = None,
        user: str | Mapping[str, Any] | None = None,
        ca: Path | None = None,
    ) -> Path:
        """A kubeconfig for another `server`, such as a proxy, or another `user`.

        `user` is a token, or a kubeconfig's whole `user` entry. `ca` is a file
        of the authorities to trust instead of this sandbox's.
        """
        user = user or self._token
        cluster = {
            "server": server or self.api.url,
            "certificate-authority": str(ca or self._authority.cert),
        }
        credentials = {"token": user} if isinstance(user, str) else dict(user)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": credentials}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        return self._workspace.new_file("kubeconfig", yaml.safe_dump(config))

    def _start(self) -> None:
        self._authority = issue(self.directory, "ca")
        self._serving = self.certificate("localhost")
        self._tls = ssl.create_default_context(cafile=self._authority.cert)
        self._token = secrets.token_hex(16)
        self._start_etcd()
        self.api_server = self._start_api_server()
        self.api = Api(self.api_server.url, self._token, self._tls)
        self.kubeconfig = self.write_kubeconfig()
        # Readiness does not wait for the system namespaces.
        self.api_server._wait_until(
            lambda: self.api.list("Namespace", fields="metadata.name=default"), "a namespace", 30
        )

    def _start_etcd(self) -> None:
        command: list[str | Path] = [
            self._program("etcd"),
            "--data-dir=etcd-data",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=unix://etcd:2380",
            "--unsafe-no-fsync",
            "--election-timeout=100",  # A lone member waits this long to elect itself.
            "--heartbeat-interval=20",
            f"--quota-backend-bytes={8 << 30}",
        ]
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"}  # etcd 3.4 will not start on Arm without it.
        etcd = Process(self._workspace, "etcd", command, env=env, cwd=self.directory)
        etcd.wait_for_log("ready to serve client requests")

    def _start_api_server(self) -> Server:
        port = free_port()
        tokens = self._workspace.new_file("tokens.csv", f"{self._token},admin,admin,system:masters")
        signing = self.certificate("service-accounts")
        command: list[str | Path] = [
            self._program("kube-apiserver"),
            *self._serving_flags(port),
            f"--etcd-servers={_ETCD}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing.key}",
            f"--service-account-signing-key-file={signing.key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            # Both wait for controllers and kubelets that are not here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--delete-collection-workers=8",
            *self._api_server_flags,
        ]
        return Server(
            self._workspace,
            "kube-apiserver",
            command,
            url=f"https://127.0.0.1:{port}",
            tls=self._tls,
            headers={"Authorization": f"Bearer {self._token}"},
            env={},
            cwd=self.directory,
        ).wait_ready(120)

    def _start_component(self, name: str, *flags: str) -> Server:
        port = free_port()
        command: list[str | Path] = [
            self._program(name),
            *self._serving_flags(port),
            "--authorization-always-allow-paths=/healthz,/metrics",
            *flags,
        ]
        url = f"https://127.0.0.1:{port}"
        # No environment: proxy settings and in-cluster credentials are for some other cluster.
        return Server(
            self._workspace, name, command, url=url, ready_path="/healthz", tls=self._tls, env={}
        ).wait_ready()

    def _serving_flags(self, port: int) -> list[str]:
        return [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self._serving.cert}",
            f"--tls-private-key-file={self._serving.key}",
        ]

    def _program(self, name: str) -> Path:
        if not (path := self._binaries / name).is_file():
            raise SandboxError(
                f"{self._binaries} has no {name}: add it there, or unset KUBEBUILDER_ASSETS "
                "to have it installed from conda-forge"
            )
        return path

    def _policy_file(
        self, policy: str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]
    ) -> Path:
        if isinstance(policy, Path):
            return policy
        if not isinstance(policy, str | Mapping):
            policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": policy}
        text = policy if isinstance(policy, str) else json.dumps(policy)
        return self._workspace.new_file("policy.yaml", text)
