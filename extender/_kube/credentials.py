"""How to reach the API server and as whom, kept current while files and tokens are rotated."""

import asyncio
import base64
import copy
import functools
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from extender._kube.auth_plugins import Issued, run_auth_provider, run_exec_plugin
from extender._kube.kubeconfig import Cluster, Selection, User, search_path, select
from extender._kube.proxies import proxy_from_environment
from extender._kube.tls import Pem, client_context
from extender._telemetry.logs import LogThrottle, describe, log

_POLL_INTERVAL = 0.5
_RETRY_INTERVAL = 5.0


class CredentialsError(Exception):
    pass


@dataclass(frozen=True)
class Route:
    """All that a connection depends on. When it changes, open connections are not reused."""

    server: str
    proxy: str | None
    server_name: str | None
    verify: bool
    certificates: tuple[Pem | None, Pem | None, Pem | None] = field(repr=False)
    tls: ssl.SSLContext = field(compare=False)


class Credentials:
    """A change is taken whole or not at all, so a half-written file leaves the last good ones."""

    route: Route
    headers: list[tuple[str, str]]
    namespace: str

    def __init__(self, kubeconfig: Path | None) -> None:
        self._paths = search_path(kubeconfig)
        self._selection: Selection | None = None
        self._files: dict[Path, bytes | None] = {}
        self._provider: dict[str, object] | None = None
        self._issued: Issued | None = None
        self._renew_at = float("inf")

    @classmethod
    async def load(cls, kubeconfig: Path | None) -> "Credentials":
        credentials = cls(kubeconfig)
        try:
            await credentials._load()
        except Exception as error:  # an auth-provider raises whatever it trips over
            sources = [str(each) for each in credentials._paths]
            if credentials._selection and not credentials._selection.context:
                sources = ["the pod's service account"]
            message = f"cannot load credentials from {', '.join(sources)}: {_cause(error)}"
            raise CredentialsError(message) from error
        return credentials

    def report_rejected(self) -> None:
        """After a 401, a plugin is asked again, whatever expiry it stated."""
        if self._issued:
            self._renew_at = min(self._renew_at, time.time())

    async def keep_fresh(self) -> None:
        failures = LogThrottle(60)
        seen = self._files
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            # Contents are compared: a swapped symlink or a quick rewrite can keep size and time.
            earlier, seen = seen, {path: _contents(path) for path in self._files}
            changed = seen != self._files
            if seen != earlier or not (changed or time.time() >= self._renew_at):
                continue  # nothing is new, or someone is still writing
            try:
                await self._load()
            except Exception as error:
                self._renew_at = time.time() + _RETRY_INTERVAL
                if failures.should_log("refresh", _cause(error)):
                    log.error("Failed to refresh credentials", err=_cause(error))
            else:
                if changed:
                    log.info("Reloaded credentials")

    async def _load(self) -> None:
        self._files = {}
        cluster, user = self._select()
        server = _server_url(cluster)
        if server.scheme == "http":  # kubectl sends no secret in the clear
            cluster = Cluster(proxy_url=cluster.proxy_url)
        secrets = user if server.scheme == "https" else User()
        authority = self._pem(cluster, "certificate_authority")
        certificate, key = (self._pem(secrets, n) for n in ("client_certificate", "client_key"))
        token = self._token(secrets)
        issued = None
        if self._provider and secrets.auth_provider and not token:
            issued = await run_auth_provider(self._provider)
        elif secrets.exec and not (token or secrets.username or certificate):
            issued = await run_exec_plugin(secrets.exec, cluster, authority)
        if issued and issued.client_certificate_data:
            certificate = Pem("clientCertificateData", issued.client_certificate_data.encode())
            key = Pem("clientKeyData", (issued.client_key_data or "").encode())
        headers = _headers(user, secrets, (issued.token or "") if issued else token)
        verify, name = not cluster.insecure_skip_tls_verify, cluster.tls_server_name or None
        route = Route(
            server=str(server).rstrip("/"),
            proxy=_checked_proxy(cluster.proxy_url or proxy_from_environment(server)),
            server_name=name,
            verify=verify,
            certificates=(authority, certificate, key),
            tls=client_context(authority, certificate, key, verify=verify, server_name=name),
        )
        if route != getattr(self, "route", None):
            self.route = route
        self.headers, self._issued = headers, issued
        self._renew_at = issued.renewal_time() if issued else float("inf")

    def _select(self) -> tuple[Cluster, User]:
        """The first context and server stay: `kubectl config use-context` must not move us."""
        last = self._selection
        selection = select(self._paths, self._read, last.context if last else None)
        if last is None:
            self.namespace = selection.namespace
        elif selection.cluster.server != last.cluster.server:
            raise ValueError("the kubeconfig now names another server; restart to use it")
        if last is None or selection.user != last.user:
            self._provider = copy.deepcopy(selection.user.auth_provider)
        self._selection = selection
        return selection.cluster, selection.user

    def _read(self, path: Path) -> bytes:
        self._files[path] = None  # a missing file is watched too
        self._files[path] = data = _bytes_of(path)
        return data

    def _pem(self, section: Cluster | User, name: str) -> Pem | None:
        if inline := getattr(section, f"{name}_data"):
            source = f"{name}_data".replace("_", "-")
            try:
                return Pem(source, base64.b64decode(inline))
            except ValueError as error:
                raise ValueError(f"{source} is not base64") from error
        path = getattr(section, name)
        return Pem(path, self._read(Path(path))) if path else None

    def _token(self, user: User) -> str:
        if not user.token_file:
            return user.token
        try:
            if token := self._read(Path(user.token_file)).decode("utf-8-sig").strip():
                return token
            raise ValueError(f"{user.token_file} is empty")
        except (OSError, ValueError):
            if user.token and not hasattr(self, "headers"):
                return user.token  # it stands in until the file can be read
            raise


_read_once = functools.cache(Path.read_bytes)


def _bytes_of(path: Path) -> bytes:
    """A pipe, as from `--kubeconfig <(...)`, is empty or blocks when it is read again."""
    return _read_once(path) if path.is_fifo() else path.read_bytes()


def _contents(path: Path) -> bytes | None:
    try:
        return _bytes_of(path)
    except OSError:
        return None


def _server_url(cluster: Cluster) -> URL:
    # Without a scheme kubectl speaks plain HTTP, even if the cluster has a CA.
    url = URL(cluster.server if "://" in cluster.server else f"http://{cluster.server}")
    if url.scheme not in ("https", "http") or not url.host:
        raise ValueError("its cluster has no server URL")
    return url.with_user(None).with_query(None).with_fragment(None)


def _checked_proxy(proxy: str | None) -> str | None:
    if proxy and URL(proxy).scheme not in ("http", "https", "socks5", "socks5h"):
        raise ValueError("a proxy's URL must start with http://, https:// or socks5://")
    return proxy


def _headers(user: User, secrets: User, token: str) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if token:
        headers.append(("Authorization", f"Bearer {token.strip()}"))
    elif secrets.username:
        pair = base64.b64encode(f"{secrets.username}:{secrets.password}".encode()).decode()
        headers.append(("Authorization", f"Basic {pair}"))
    for name, value in headers:
        if not value.isprintable():
            raise ValueError(f"the value for the header {name} holds a control character")
    return [(name, value) for name, value in headers if value]


def _cause(error: Exception) -> str:
    return " ".join((str(error) or describe(error)).split())
