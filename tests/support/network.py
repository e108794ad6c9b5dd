"""Forward proxies on loopback, and ways in which files get replaced."""

import asyncio
import contextlib
import secrets
import socket


class Tunnel:
    """An HTTP CONNECT and SOCKS5 proxy. Whatever host is asked for, it dials loopback."""

    def __init__(self, port, tls=None):
        self.hosts = []
        self.protocols = []
        self._port = port
        self._tls = tls
        self._handlers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0, ssl=self._tls)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    async def _handle(self, reader, writer):
        self._handlers.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            is_socks = await reader.readexactly(1) == b"\x05"
            self.protocols.append("socks5" if is_socks else "https" if self._tls else "http")
            greet = self._socks if is_socks else self._connect
            self.hosts.append(await greet(reader, writer))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _connect(self, reader, writer):
        target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return target.rpartition(":")[0]

    async def _socks(self, reader, writer):
        await reader.readexactly((await reader.readexactly(1))[0])
        writer.write(b"\x05\x00")
        if (await reader.readexactly(4))[3] == 1:
            host = socket.inet_ntoa(await reader.readexactly(4))
        else:
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
        await reader.readexactly(2)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return host


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


def project(directory, **files):
    """Replace files as the kubelet updates a mounted Secret: by swapping one symlink."""
    (version := directory / f"..{secrets.token_hex(4)}").mkdir(parents=True)
    for name, data in files.items():
        (version / name).write_bytes(data)
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    (directory / "..next").symlink_to(version.name)
    (directory / "..next").replace(directory / "..data")
