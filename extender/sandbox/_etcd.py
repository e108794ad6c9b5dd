"""Writes objects straight into the sandbox's etcd, as restoring a backup would.

Through the API server an object would lose its UID, its age and its status, and would have to pass
this version's validation. Nothing checks what is written here, and one object that the API server
cannot decode makes its whole resource unreadable.
"""

import http.client
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from extender.sandbox._errors import SandboxError

_SOCKET = "etcd:2379"
# etcd takes 128 operations and 1.5 MiB in one transaction.
_BATCH_OPERATIONS = 100
_BATCH_BYTES = 1 << 20


class Etcd:
    """A key is the part after /registry/, such as pods/default/web-0. A value is JSON."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        self._commit({"success": [_put(key, value)]} for key, value in entries)

    def put_unwatched(self, entries: Iterable[tuple[str, bytes]]) -> None:
        """Much faster, but only for a resource that no client watches yet.

        Many objects get one resourceVersion, so a watch that resumed from it would skip the rest.
        """
        self._commit({"success": batch} for batch in _batches(entries))

    def replace(self, entries: Iterable[tuple[str, bytes, str]]) -> None:
        """Put each value only if its object still has the resourceVersion given with it."""
        self._commit(
            {
                "compare": [{"key": _key(key), "target": "MOD", "modRevision": version}],
                "success": [_put(key, value)],
            }
            for key, value, version in entries
        )

    def delete(self, keys: Iterable[str]) -> None:
        self._commit({"success": [{"requestDeleteRange": {"key": _key(key)}}]} for key in keys)

    def _commit(self, transactions: Iterable[dict[str, Any]]) -> None:
        try:
            with closing(_Connection(self._directory)) as connection:
                for transaction in transactions:
                    # Bytes are encoded as base64, which is what etcd wants.
                    connection.request("POST", "/v3/kv/txn", msgspec.json.encode(transaction))
                    response = connection.getresponse()
                    answer = response.read().decode(errors="replace").strip()
                    if response.status != 200:
                        raise SandboxError(f"cannot write to etcd: {answer}")
        except (OSError, http.client.HTTPException) as error:
            raise SandboxError(f"cannot write to etcd: {error}") from error


class _Connection(http.client.HTTPConnection):
    def __init__(self, directory: Path) -> None:
        super().__init__("localhost")
        self._directory = directory

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        directory = os.open(self._directory, os.O_PATH)
        try:  # A socket's path has at most 108 bytes, which TMPDIR alone may take.
            self.sock.connect(f"/proc/self/fd/{directory}/{_SOCKET}")
        finally:
            os.close(directory)


def _batches(entries: Iterable[tuple[str, bytes]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for key, value in entries:
        if batch and (len(batch) == _BATCH_OPERATIONS or size + len(value) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(_put(key, value))
        size += len(value)
    if batch:
        yield batch


def _key(key: str) -> bytes:
    return f"/registry/{key}".encode()


def _put(key: str, value: bytes) -> dict[str, Any]:
    return {"requestPut": {"key": _key(key), "value": value}}
