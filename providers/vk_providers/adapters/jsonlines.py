"""A child that writes a JSON message on each line, some of them requests."""

import json
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

import anyio
from anyio.abc import ByteReceiveStream

from vk_providers.adapters.base import MALFORMED, Host
from vk_providers.adapters.child import ChildAdapter
from vk_providers.streams import line_batches
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import Oversized, encode
from vk_schemas.runner import Program
from vk_schemas.values import Json


class JsonLinesAdapter(ChildAdapter):
    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        self._requests: dict[object, anyio.CancelScope] = {}
        self._replies: dict[object, Json] = {}

    @abstractmethod
    def receive(self, message: Json) -> None:
        """Called for each message in order, so it must not wait: see `handle`."""

    def dropped(self, ends: Oversized) -> None:
        """Make sure that neither side waits for ever because of a message that was too long to read."""

    @asynccontextmanager
    async def spawned(self, argv: Sequence[str]) -> AsyncIterator[None]:
        async with super().spawned(argv):
            yield
            self.withdraw(*self._requests)

    async def send(self, message: Json) -> None:
        await self.write(encode(message))

    async def reply(self, key: object) -> Json:
        """Wait for the message that `receive` delivers under this key."""
        while key not in self._replies:
            if self.exit_code is not None:
                raise self.exited()
            await self.news()
        return self._replies.pop(key)

    def deliver(self, key: object, message: Json) -> None:
        self._replies[key] = message
        self.wake()

    def handle(self, request_id: object, respond: Callable[[], Awaitable[None]]) -> None:
        """Answer one of the agent's requests while its other messages keep coming."""
        scope = self._requests[request_id] = anyio.CancelScope()

        async def until_withdrawn() -> None:
            with scope:
                await respond()
            self._requests.pop(request_id, None)

        self.tasks.start_soon(until_withdrawn)

    def withdraw(self, *request_ids: object) -> None:
        for request_id in request_ids:
            if scope := self._requests.get(request_id):
                scope.cancel()

    async def read(self, stdout: ByteReceiveStream) -> None:
        async for lines in line_batches(stdout, unfinished=True):
            for line in lines:
                if isinstance(line, Oversized):
                    self.host.emit("run.error", {"error": f"A message over {MESSAGE_BYTES} bytes was dropped."})
                    self.dropped(line)
                    continue
                try:
                    message = json.loads(line, parse_constant=str)
                except (ValueError, RecursionError):
                    self.host.stream("stream.stdout", line.decode(errors="replace") + "\n")
                    continue
                try:
                    self.receive(message)
                except MALFORMED:
                    self.host.emit("provider.unknown", {"line": line.decode(errors="replace")})
