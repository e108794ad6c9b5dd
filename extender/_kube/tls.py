"""TLS contexts that accept the certificates that Go, and so the rest of Kubernetes, accepts."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Pem(NamedTuple):
    source: str  # a path or a field, for messages
    data: bytes

    @classmethod
    def read(cls, path: Path) -> "Pem":
        return cls(str(path), path.read_bytes())


class _ClientContext(ssl.SSLContext):
    server_name: str | None = None  # here, so that it holds through every kind of proxy

    def wrap_bio(
        self,
        incoming: ssl.MemoryBIO,
        outgoing: ssl.MemoryBIO,
        server_side: bool = False,
        server_hostname: str | bytes | None = None,
        session: ssl.SSLSession | None = None,
    ) -> ssl.SSLObject:
        name = self.server_name or server_hostname
        return super().wrap_bio(incoming, outgoing, server_side, name, session)


def client_context(
    authority: Pem | None,
    certificate: Pem | None,
    key: Pem | None,
    *,
    verify: bool = True,
    server_name: str | None = None,
) -> ssl.SSLContext:
    """Without an authority it trusts the system's. Raises ValueError."""
    # Not create_default_context, which from Python 3.13 refuses the CAs of older clusters.
    context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = server_name
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        _trust(context, authority)
    else:
        context.load_default_certs()
    if certificate:
        _present(context, certificate, key or certificate)
    return context


def server_context(certificate: Pem, key: Pem, client_authority: Pem) -> ssl.SSLContext:
    """Admits only the clients of that authority. Raises ValueError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    _present(context, certificate, key)
    _trust(context, client_authority)
    return context


def _trust(context: ssl.SSLContext, authority: Pem) -> None:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a cluster's CA is often no root
    try:
        context.load_verify_locations(cadata=authority.data.decode("ascii", "ignore"))
    except (OSError, ValueError) as error:
        raise ValueError(f"{authority.source} holds no PEM certificate") from error


def _present(context: ssl.SSLContext, certificate: Pem, key: Pem) -> None:
    try:
        with _as_path(certificate.data) as certificate_path, _as_path(key.data) as key_path:
            context.load_cert_chain(certificate_path, key_path, password="")  # or it would prompt
    except OSError as error:
        if key is certificate:
            raise ValueError(f"{certificate.source} needs a client-key beside it") from error
        sources = f"{certificate.source} and {key.source}"
        raise ValueError(f"{sources} are not a PEM certificate and its key") from error


@contextmanager
def _as_path(data: bytes) -> Iterator[str]:
    """ssl takes a key only by path. A pipe keeps it off the disk, which may be read-only."""
    reader, writer = os.pipe()
    try:
        os.set_blocking(writer, False)  # far more than a chain would fail to parse, not hang
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            pipe.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
