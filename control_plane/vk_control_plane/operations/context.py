"""What an operation is given to work with."""

import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from vk_control_plane.operations.identity import Caller
from vk_control_plane.store.database import Store, Tx
from vk_providers.home import Home
from vk_schemas.values import Json

T = TypeVar("T")


@dataclass(frozen=True)
class Bridge:
    """`veritas-run`. It is a surface, so whoever assembles the daemon supplies it."""

    command: list[str]  # of its relay, which takes the path of a run's socket
    env: dict[str, str]  # that the command needs
    serve: Callable[[Any, socket.socket], Awaitable[None]]  # one connection, for a run's gateway


@dataclass
class Plane:
    """The running control plane."""

    home: Home
    store: Store
    background: TaskGroup  # owns whatever outlives a call
    bridge: Bridge
    gateways: dict[str, Any] = field(default_factory=dict)  # of the runs in progress, by attempt
    _locks: WeakValueDictionary[str, anyio.Lock] = field(default_factory=WeakValueDictionary)

    def lock(self, subject: str) -> anyio.Lock:
        """Takes turns on what no transaction covers: a task's worktree, or a repository's branches."""
        return self._locks.setdefault(subject, anyio.Lock())


@dataclass(frozen=True)
class Form:
    """A question for the person behind a client."""

    key: str  # an answer counts only for the form with this key
    message: str
    schema: Json


@dataclass(frozen=True)
class FormAnswer:
    action: str  # accept, decline or cancel
    content: Json


@dataclass(frozen=True)
class Call:
    plane: Plane
    caller: Caller
    # May leave by an exception and run the operation again from the top, so change nothing before asking.
    ask_person: Callable[[Form], Awaitable[FormAnswer]] | None = None

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.plane.store.read(work)

    async def write(self, work: Callable[[Tx], T]) -> T:
        return await self.plane.store.write(work, self.caller.actor)
