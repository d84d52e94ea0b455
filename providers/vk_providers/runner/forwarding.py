"""A loopback port in front of a run's bridge socket, for a sandbox in which no unix socket can be opened."""

from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute, SocketStream, TaskStatus

from vk_providers import sockets
from vk_providers.streams import GONE


async def forward(path: Path, task_status: TaskStatus[int]) -> None:
    """Starts with the port. Whoever connects must still show the run's handle."""

    async def join(relay: SocketStream) -> None:
        async def copy(source: SocketStream, target: SocketStream) -> None:
            with suppress(*GONE):
                async for chunk in source:
                    await target.send(chunk)
            both.cancel_scope.cancel()

        with suppress(OSError):  # with no daemon there, the relay tries again
            async with (
                relay,
                await SocketStream.from_socket(sockets.connect(path)) as daemon,
                anyio.create_task_group() as both,
            ):
                both.start_soon(copy, relay, daemon)
                both.start_soon(copy, daemon, relay)

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        task_status.started(listener.extra(SocketAttribute.local_port))
        await listener.serve(join)
