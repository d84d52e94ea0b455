"""Lines over pipes and sockets whose other end may go away at any moment."""

from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import LineBuffer

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


async def line_batches(
    stream: ByteReceiveStream, limit: int = MESSAGE_BYTES, *, unfinished: bool = False
) -> AsyncIterator[list[bytes]]:
    """The lines of each read, until the other end has gone. `unfinished` adds a last line that has no newline."""
    buffer = LineBuffer(limit)
    with suppress(*GONE):
        async for chunk in stream:
            if lines := buffer.feed(chunk):
                yield lines
    if unfinished:
        yield buffer.feed(b"\n")


class Sender:
    """Sends whole lines from any number of tasks. That the other end has gone is for the reader to notice."""

    def __init__(self, stream: ByteSendStream) -> None:
        self._stream = stream
        self._turn = anyio.Lock(fast_acquire=True)

    async def send(self, line: bytes) -> None:
        async with self._turn:
            with suppress(*GONE):
                await self._stream.send(line)
