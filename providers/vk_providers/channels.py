"""Lines to and from a socket or a pair of pipes, with no task in between.

It is for a tool call's path, where the hops between tasks of `streams` would be most of the time that we add.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import BinaryIO

from vk_providers.sockets import widen_pipe
from vk_schemas.limits import MESSAGE_BYTES, MIB
from vk_schemas.lines import LineBuffer

_BACKLOG_BYTES = 16 * MESSAGE_BYTES  # of what the other end has not read, after which it counts as gone


class Channel(asyncio.Protocol):
    def __init__(self, on_line: Callable[[bytes], None], limit: int = MESSAGE_BYTES) -> None:
        self.on_line = on_line
        self.ended = asyncio.Event()
        self._lines = LineBuffer(limit)
        self._out: asyncio.WriteTransport | None = None

    @asynccontextmanager
    async def on_socket(self, connection: socket.socket) -> AsyncIterator[None]:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self._out, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: self, connection)
        try:
            yield
        finally:
            self._out.close()

    @asynccontextmanager
    async def on_pipes(self, incoming: BinaryIO, outgoing: BinaryIO) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        reading, _ = await loop.connect_read_pipe(lambda: self, incoming)
        try:
            self._out, _ = await loop.connect_write_pipe(asyncio.Protocol, outgoing)
            yield
        finally:
            reading.close()
            if self._out and (not self._out.is_closing() or self._out.get_write_buffer_size()):
                self._out.abort()

    def send(self, line: bytes) -> None:
        """That the other end has gone is for the reader to notice."""
        if self._out and not self._out.is_closing():
            self._out.write(line)
            if self._out.get_write_buffer_size() > _BACKLOG_BYTES:
                self._out.abort()

    def finish(self) -> None:
        """Close our side, once what has been sent is written."""
        if self._out:
            self._out.close()

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self.on_line(line)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


@contextmanager
def pipe() -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Its reading and its writing end."""
    reading, writing = os.pipe()
    widen_pipe(reading)
    with open(reading, "rb", buffering=0) as incoming, open(writing, "wb", buffering=0) as outgoing:
        yield incoming, outgoing
