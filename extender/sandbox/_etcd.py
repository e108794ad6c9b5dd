"""Writes objects straight into the sandbox's etcd, as restoring a backup would.

Through the API server an object would lose its UID, its age and its status, and would have to pass
this version's validation. Nothing checks what is written here, and one object that the API server
cannot decode makes its whole resource unreadable.
"""

import http.client
import os
import socket
from collections.abc import Iterable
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
        self._commit(_put(key, value) for key, value in entries)

    def replace(self, entries: Iterable[tuple[str, bytes, str]]) -> None:
        """Put each value only if its object still has the resourceVersion given with it."""
        self._commit(
            {
                "requestTxn": {
                    "compare": [{"key": _key(key), "target": "MOD", "modRevision": version}],
                    "success": [_put(key, value)],
                }
            }
            for key, value, version in entries
        )

    def delete(self, keys: Iterable[str]) -> None:
        self._commit({"requestDeleteRange": {"key": _key(key)}} for key in keys)

    def _commit(self, operations: Iterable[dict[str, Any]]) -> None:
        batch: list[msgspec.Raw] = []
        size = 0
        for operation in operations:
            encoded = msgspec.json.encode(operation)  # bytes become base64, as etcd wants them
            if batch and (len(batch) == _BATCH_OPERATIONS or size + len(encoded) > _BATCH_BYTES):
                self._post(batch)
                batch, size = [], 0
            batch.append(msgspec.Raw(encoded))
            size += len(encoded)
        if batch:
            self._post(batch)

    def _post(self, batch: list[msgspec.Raw]) -> None:
        connection = http.client.HTTPConnection("localhost")
        directory = os.open(self._directory, os.O_PATH)
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(120)
            # A socket's path has at most 108 bytes, which TMPDIR alone may take.
            connection.sock.connect(f"/proc/self/fd/{directory}/{_SOCKET}")
            connection.request("POST", "/v3/kv/txn", msgspec.json.encode({"success": batch}))
            response = connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise SandboxError(f"cannot write to etcd: {error}") from error
        finally:
            connection.close()
            os.close(directory)
        if response.status != 200:
            raise SandboxError(f"cannot write to etcd: {answer.decode(errors='replace').strip()}")


def _key(key: str) -> bytes:
    return f"/registry/{key}".encode()


def _put(key: str, value: bytes) -> dict[str, Any]:
    return {"requestPut": {"key": _key(key), "value": value}}
