"""Finds the API server and keeps its token fresh."""

import asyncio
import os
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from extender._telemetry.logs import describe, log

_REFRESH_INTERVAL = 60.0
_EXEC_TIMEOUT = 30.0


class CredentialsError(Exception):
    pass


class Credentials:
    def __init__(self, configuration: Configuration, loader: KubeConfigLoader | None) -> None:
        # With trust_env, aiohttp reads .netrc and the proxy variables on two threads for every
        # request, which was a quarter of the CPU that a pod cost.
        configuration.trust_env = False
        server = urlsplit(str(configuration.host))
        if not configuration.proxy and not proxy_bypass(server.netloc):
            configuration.proxy = getproxies().get(server.scheme)
        self.configuration = configuration
        self._loader = loader
        self._rejected = asyncio.Event()

    @classmethod
    async def load(cls, kubeconfig: Path | None) -> "Credentials":
        """Use the given file, else the pod's service account, else the usual kubeconfig."""
        configuration = Configuration()
        in_cluster = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ
        source = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        try:
            if in_cluster:
                source = "the pod's service account"
                config.load_incluster_config(configuration)  # rereads the token file by itself
                return cls(configuration, None)
            if not any(Path(each).expanduser().is_file() for each in source.split(os.pathsep)):
                raise FileNotFoundError("no such file; pass --kubeconfig or set KUBECONFIG")
            async with asyncio.timeout(_EXEC_TIMEOUT):
                loader = await config.load_kube_config(
                    source, client_configuration=configuration, persist_config=False
                )
            if not str(configuration.host).startswith(("https://", "http://")):
                raise ValueError("its cluster has no server URL")
        except Exception as error:  # a malformed file raises whatever the loader trips over
            cause = " ".join((str(error) or describe(error)).split())
            raise CredentialsError(f"cannot load credentials from {source}: {cause}") from error
        return cls(configuration, loader)

    async def authorization(self) -> str | None:
        token: str | None = await self.configuration.get_api_key_with_prefix("BearerToken")
        return token

    def report_rejected(self) -> None:
        self._rejected.set()

    async def keep_fresh(self) -> None:
        """Rerun an exec plugin or reread a token file: every minute, and after a 401."""
        while self._loader is not None:
            try:
                await asyncio.wait_for(self._rejected.wait(), _REFRESH_INTERVAL)
                # The loader trusts a token until its stated expiry; the server just did not.
                vars(self._loader).pop("exec_plugin_expiry", None)
            except TimeoutError:
                pass
            try:
                async with asyncio.timeout(_EXEC_TIMEOUT):
                    await self._loader.load_and_set(self.configuration)
            except Exception as error:
                log.error("Failed to refresh credentials", err=describe(error))
            await asyncio.sleep(1)
            self._rejected.clear()
