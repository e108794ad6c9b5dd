"""Asks a running extender. It uses http.client, which loads quickly and ignores proxy variables."""

import functools
import os
import ssl
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click
import msgspec

from extender._cli.options import FILE, host_and_port, http_url
from extender._kube.tls import Pem, client_context
from extender._model.text import printable

T = TypeVar("T")

_TIMEOUT = 30
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class _Failure(msgspec.Struct, rename="pascal"):
    error: str


@dataclass(frozen=True)
class Remote:
    url: str
    certificate: Path | None
    key: Path | None
    authority: Path | None

    def get(self, path: str, into: type[T]) -> tuple[T, Any]:
        """The answer as `into`, and whole."""
        status, body = self._fetch(path)
        try:
            if status == 200:
                return msgspec.json.decode(body, type=into), msgspec.json.decode(body)
            raise click.ClickException(printable(msgspec.json.decode(body, type=_Failure).error))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise click.ClickException(
                f"{self.url} answered {status}, but not as an extender does;"
                " --server must name the --listen address of an extender of this release"
            ) from error

    def _fetch(self, path: str) -> tuple[int, bytes]:
        url = urlsplit(self.url)
        try:
            with closing(
                HTTPSConnection(url.netloc, timeout=_TIMEOUT, context=self._tls())
                if url.scheme == "https"
                else HTTPConnection(url.netloc, timeout=_TIMEOUT)
            ) as connection:
                connection.request("GET", url.path + path)
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            cause = printable(self._diagnose(error))
            raise click.ClickException(f"cannot reach {self.url}: {cause}") from error

    def _diagnose(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{error.verify_message.rstrip('.')}; check --certificate-authority and the host"
        if isinstance(error, ConnectionRefusedError):
            return "connection refused; run this in the extender's pod, or give --server"
        if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
            return "it does not speak TLS; use http://"
        if isinstance(error, ConnectionError | ssl.SSLError):
            if self.url.startswith("http:"):
                return "it closed the connection; if it uses TLS, use https://"
            return "it closed the connection; give a --client-certificate that it trusts"
        return getattr(error, "strerror", None) or str(error)

    def _tls(self) -> ssl.SSLContext:
        paths = self.authority, self.certificate, self.key
        try:
            return client_context(*[Pem.read(each) if each else None for each in paths])
        except ValueError as error:
            raise click.ClickException(str(error)) from error


def remote_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that find the extender, and passes them on as `remote`."""

    @click.option(
        "--server",
        type=http_url,
        metavar="URL",
        envvar="EXTENDER_SERVER",
        help="Default: the address in EXTENDER_LISTEN, else http://127.0.0.1:8888.",
    )
    @_file_option("client-certificate", "For a server with mutual TLS, in PEM.")
    @_file_option("client-key", "Its key.")
    @_file_option("certificate-authority", "The authority that signed the server's certificate.")
    @functools.wraps(command)
    def with_remote(
        server: str | None,
        client_certificate: Path | None,
        client_key: Path | None,
        certificate_authority: Path | None,
        **others: object,
    ) -> None:
        files = client_certificate, client_key, certificate_authority
        command(remote=Remote(server or _beside_us(tls=any(files)), *files), **others)

    return with_remote


def _file_option(name: str, meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = f"EXTENDER_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", type=FILE, envvar=variable, help=meaning)


def _beside_us(tls: bool) -> str:
    """Where a server listens that has our environment, as it does under `kubectl exec`."""
    try:
        host, port = host_and_port(os.environ.get("EXTENDER_LISTEN") or "127.0.0.1:8888")
    except ValueError as error:
        raise click.UsageError(f"EXTENDER_LISTEN: {error}") from error
    scheme = "https" if tls or os.environ.get("EXTENDER_TLS_CERT") else "http"
    host = _LOOPBACK.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
