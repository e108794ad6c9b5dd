"""Credentials that are issued on demand: by an exec plugin, or by an older auth-provider."""

import asyncio
import base64
import json
import os
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from kubernetes_asyncio.config.openid import OpenIDRequestor

from extender._kube.kubeconfig import Cluster, Exec, read_pem
from extender._kube.tls import Pem, client_context

_TIMEOUT = 30.0
_PROVIDER_INTERVAL = timedelta(minutes=1)
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def renewal_time(self) -> float:
        """Early enough that no request has to wait for the plugin."""
        if self.expiration_timestamp is None:
            return float("inf")
        now = time.time()
        return now + 0.8 * (self.expiration_timestamp.timestamp() - now)


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_exec_plugin(plugin: Exec, cluster: Cluster, authority: Pem | None) -> Issued:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: each.get("value", "") for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    try:
        answer = msgspec.json.decode(
            await _output_of(plugin, environment, interactive), type=_ExecCredential
        )
    except msgspec.DecodeError as error:
        raise ValueError(f"{plugin.command} printed no ExecCredential: {error}") from error
    if answer.api_version != plugin.api_version:
        raise ValueError(f"{plugin.command} speaks {answer.api_version}, not {plugin.api_version}")
    if not (answer.status.token or answer.status.client_certificate_data):
        raise ValueError(f"{plugin.command} printed neither a token nor a certificate")
    return answer.status


def _cluster_info(cluster: Cluster, authority: Pem | None) -> dict[str, Any]:
    info: dict[str, Any] = msgspec.to_builtins(cluster)
    extensions = {each.get("name"): each.get("extension") for each in info.pop("extensions", ())}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority.data).decode()
    return info | {"config": extensions.get(_CLUSTER_EXTENSION)}


async def _output_of(plugin: Exec, environment: dict[str, str], interactive: bool) -> bytes:
    """At a terminal the plugin may prompt, and take as long as the login does."""
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if os.isatty(2) else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        cause = f"cannot run {plugin.command}: {error.strerror}. {plugin.install_hint}"
        raise ValueError(cause) from error
    try:
        async with asyncio.timeout(None if interactive else _TIMEOUT):
            output, complaint = await process.communicate()
    except TimeoutError as error:
        raise ValueError(f"{plugin.command} did not finish in {_TIMEOUT:g}s") from error
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        last_words = (complaint or b"")[-500:].decode(errors="replace")
        raise ValueError(f"{plugin.command} exited with {process.returncode}. {last_words}")
    return output


class _ProviderLoader(KubeConfigLoader):
    async def _refresh_oidc(self, provider: Any) -> None:
        """The library's own sends the refresh token without verifying the issuer."""
        config = provider["config"]
        tls = client_context(read_pem(config, "idp-certificate-authority"), None, None)
        issuer = OpenIDRequestor(
            config["client-id"], config["client-secret"], config["idp-issuer-url"], tls
        )
        answer = await issuer.refresh_token(config["refresh-token"])
        config.value["id-token"] = answer["id_token"]
        config.value["refresh-token"] = answer.get("refresh_token", config["refresh-token"])


async def run_auth_provider(provider: dict[str, Any]) -> Issued:
    """oidc or gcp. The library renews an expiring token, and keeps the new one in `provider`."""
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": ""}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    configuration = Configuration()
    async with asyncio.timeout(_TIMEOUT):
        await _ProviderLoader(document, "only").load_and_set(configuration)
    if not (header := configuration.api_key.get("BearerToken")):
        raise ValueError(f"there is no auth-provider named {provider.get('name')!r}")
    next_look = datetime.now(UTC) + _PROVIDER_INTERVAL
    return Issued(header.removeprefix("Bearer "), expiration_timestamp=next_look)
