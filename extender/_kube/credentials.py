"""How to reach the API server and as whom, kept current while files and tokens are rotated."""

import asyncio
import base64
import copy
import os
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from extender._kube.auth_plugins import Issued, run_auth_provider, run_exec_plugin
from extender._kube.kubeconfig import Cluster, Selection, User, in_pod, search_path, select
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

    def __init__(self, paths: list[Path], selection: Selection) -> None:
        self.namespace = selection.namespace
        self._paths = paths
        self._selection = selection
        self._provider = copy.deepcopy(selection.user.auth_provider)
        self._issued: Issued | None = None
        self._renew_at = float("inf")

    @classmethod
    async def load(cls, kubeconfig: Path | None) -> "Credentials":
        paths = search_path(kubeconfig)
        try:
            credentials = cls(paths, select(paths))
            await credentials._apply()
        except Exception as error:  # an auth-provider raises whatever it trips over
            source = ", ".join(map(str, paths))
            if in_pod() and not any(map(os.path.exists, paths)):
                source = "the pod's service account"
            message = f"cannot load credentials from {source}: {_cause(error)}"
            raise CredentialsError(message) from error
        return credentials

    def report_rejected(self) -> None:
        """After a 401, a plugin is asked again, whatever expiry it stated."""
        if self._issued:
            self._renew_at = min(self._renew_at, time.time())

    async def keep_fresh(self) -> None:
        failures = LogThrottle(60)
        seen = self._selection
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            try:
                # Contents are compared: a swapped symlink or a rewrite can keep size and time.
                earlier, seen = seen, select(self._paths, self._selection)
                if seen != earlier:
                    continue  # someone may still be writing
                if seen != self._selection:
                    self._follow(seen)
                    await self._apply()
                    log.info("Reloaded credentials")
                elif time.time() >= self._renew_at:
                    await self._apply()
            except Exception as error:
                self._renew_at = time.time() + _RETRY_INTERVAL
                if failures.should_log("refresh", _cause(error)):
                    log.error("Failed to refresh credentials", err=_cause(error))

    def _follow(self, selection: Selection) -> None:
        if selection.cluster.server != self._selection.cluster.server:
            raise ValueError("the kubeconfig now names another server; restart to use it")
        if selection.user != self._selection.user:  # else keep the token that it has refreshed
            self._provider = copy.deepcopy(selection.user.auth_provider)
        self._selection = selection

    async def _apply(self) -> None:
        _, _, cluster, user, (authority, certificate, key) = self._selection
        server, issued = _server_url(cluster), None
        if self._provider and not user.token:
            issued = await run_auth_provider(self._provider)
        elif user.exec and not (user.token or user.username or certificate):
            issued = await run_exec_plugin(user.exec, cluster, authority)
        if issued and issued.client_certificate_data:
            certificate = Pem("clientCertificateData", issued.client_certificate_data.encode())
            key = Pem("clientKeyData", (issued.client_key_data or "").encode())
        headers = _headers(user, (issued.token or "") if issued else user.token)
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


def _headers(user: User, token: str) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if token:
        headers.append(("Authorization", f"Bearer {token.strip()}"))
    elif user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        headers.append(("Authorization", f"Basic {pair}"))
    for name, value in headers:
        if not value.isprintable():
            raise ValueError(f"the value for the header {name} holds a control character")
    return [(name, value) for name, value in headers if value]


def _cause(error: Exception) -> str:
    return " ".join((str(error) or describe(error)).split())
