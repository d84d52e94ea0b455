"""A run's writes, in order. Those that no caller must wait for are gathered, and go with the next that one must."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import anyio

from vk_control_plane.gateway import intents
from vk_control_plane.store import journal
from vk_control_plane.store.database import Store, Tx
from vk_control_plane.upstreams.messages import encode
from vk_schemas import Refusal
from vk_schemas.values import Json, now

T = TypeVar("T")
Work = Callable[[Tx], object]

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.02


class Ledger:
    def __init__(self, store: Store, attempt_id: str, intents_path: Path) -> None:
        self._intents = intents_path
        self._room = 0  # left in that file
        self._clearing = False
        self._store = store
        self._attempt_id = attempt_id
        self._notes: list[tuple[Json, Work | None]] = []
        self._due = anyio.Event()

    def note(self, kind: str, payload: Json, work: Work | None = None) -> None:
        """An event, and perhaps the change that it describes."""
        self._notes.append((_event(kind, payload), work))
        self._due.set()

    def note_soon(self, kind: str, payload: Callable[[], Json], work: Work | None = None) -> None:
        """Once the message that is about to be sent has gone, so that nobody waits while it is described."""
        asyncio.get_running_loop().call_soon(lambda: self.note(kind, payload(), work))

    async def write(self, work: Callable[[Tx], T], event: tuple[str, Json] | None = None) -> T:
        """`event` is recorded only if the work succeeds."""
        notes, self._notes = self._notes, []

        def noted(tx: Tx, *last: Json) -> None:
            if events := [*(event for event, _ in notes), *last]:
                journal.append_to_run(tx, self._attempt_id, events)
            for _, change in notes:
                if change:
                    change(tx)

        def everything(tx: Tx) -> T:
            noted(tx, *([_event(*event)] if event else []))
            return work(tx)

        def only_notes(tx: Tx) -> None:
            noted(tx)
            notes.clear()

        try:
            return await self._store.write(everything, "run", only_notes)
        except Exception:
            self._notes[:0] = notes  # if the disk failed them too
            self._due.set()
            raise

    async def note_on_disk(self, kind: str, payload: Json, work: Work) -> None:
        """As `note`, but returns only once a crash could not lose the event."""
        self.note(kind, payload, work)
        line = encode(self._notes[-1][0]) + b"\n"
        if len(line) <= self._room:
            offset, self._room = intents.SIZE - self._room, self._room - len(line)
            return await self._store.write(lambda tx: intents.put(self._intents, offset, line))
        clears, self._clearing, self._room = not self._clearing, True, 0
        try:
            await self.write(lambda tx: None)  # after which the journal has all that the file holds
            if clears:
                await self._store.write(lambda tx: intents.clear(self._intents))
                self._room = intents.SIZE
        finally:
            self._clearing = self._clearing and not clears

    async def flush(self) -> None:
        if self._notes:
            await self.write(lambda tx: None)

    async def keep_flushing(self) -> None:
        while True:
            await self._due.wait()
            await anyio.sleep(_GATHER_SECONDS)
            self._due = anyio.Event()
            try:
                await self.flush()
            except Refusal:
                log.exception("a run's tool calls could not be journalled yet")
                await anyio.sleep(5)


def _event(kind: str, payload: Json) -> Json:
    return {"at": now(), "kind": kind, "payload": payload}
