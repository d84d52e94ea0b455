"""One editor's connection, as its sessions use it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
from anyio.abc import TaskGroup

from vk_control_plane.operations.context import Call
from vk_control_plane.operations.registry import Reply, invoke
from vk_schemas import Refusal
from vk_schemas.values import Json, present


@dataclass
class Editor:
    call: Call
    tasks: TaskGroup
    write: Callable[[bytes], Awaitable[None]]
    request: Callable[[str, Json], Awaitable[Any]]
    greeted: anyio.Event = field(default_factory=anyio.Event)
    shows_forms: bool = False

    async def perform(self, operation: str, cwd: str, /, **arguments: object) -> Reply:
        """In a task of the connection's. The SDK cancels its own in a way that no shield holds against."""
        call = replace(self.call, caller=replace(self.call.caller, cwd=cwd))
        done: asyncio.Future[Reply | Refusal] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                done.set_result(await invoke(call, operation, present(**arguments)))
            except Refusal as refusal:
                done.set_result(refusal)

        self.tasks.start_soon(run)
        if isinstance(outcome := await asyncio.shield(done), Refusal):
            raise outcome
        return outcome
