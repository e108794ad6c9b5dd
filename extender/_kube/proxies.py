"""Chooses a proxy from the environment by Go's rules, which differ from urllib's."""

import ipaddress
import os

from yarl import URL


def proxy_from_environment(server: URL) -> str | None:
    proxy = _variable(f"{server.scheme.upper()}_PROXY")
    host = (server.raw_host or "").lower()
    exemptions = [each.strip().lower() for each in _variable("NO_PROXY").split(",")]
    if not proxy or _is_local(host) or any(_covers(e, host, server.port) for e in exemptions if e):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_local(host: str) -> bool:
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _covers(exemption: str, host: str, port: int | None) -> bool:
    """`exemption` is *, a CIDR, or an address or a domain with an optional port."""
    if exemption == "*" or _is_within(host, exemption):
        return True
    name = exemption.removesuffix(f":{port}").strip("[]")
    if _is_within(host, host):  # an address belongs to no domain
        return _is_within(host, name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _is_within(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
