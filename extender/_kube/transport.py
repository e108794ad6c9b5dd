"""A pool of connections along one route."""

import aiohttp
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from extender._kube.credentials import Route


class Transport(RESTClientObject):
    """kubernetes-asyncio's, with a session of ours: its own takes no TLS context or SOCKS proxy.

    The pool has no limit, since KubeClient limits each kind of request by itself.
    """

    def __init__(self, route: Route) -> None:
        super().__init__(Configuration())
        self.route = route
        self.in_flight = 0
        self.errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        if route.proxy and route.proxy.startswith("socks5"):
            connector = self._socks_connector(route.proxy)
        else:
            connector = aiohttp.TCPConnector(limit=0, ssl=route.tls)
            self.proxy = route.proxy or ""
        self.pool_manager.detach()
        # No trust_env: it reads .netrc and the proxy variables on two threads for every request.
        self.pool_manager = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=2**21
        )

    def _socks_connector(self, proxy: str) -> aiohttp.TCPConnector:
        import aiohttp_socks as socks

        self.errors += (
            EOFError,
            socks.ProxyError,
            socks.ProxyConnectionError,
            socks.ProxyTimeoutError,
        )
        url = proxy.replace("socks5h:", "socks5:", 1)  # to Go, both resolve names at the proxy
        return socks.ProxyConnector.from_url(url, rdns=True, limit=0, ssl=self.route.tls)
