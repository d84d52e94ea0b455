"""The runner's end of its socket. Daemons come and go; questions stay open until one of them answers."""

import hmac
import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import SocketListener, SocketStream

from vk_providers.background import start_daemon
from vk_providers.home import Home
from vk_providers.reaping import adopt_orphans
from vk_providers.streams import Sender, line_batches
from vk_schemas import Refusal
from vk_schemas.lines import encode
from vk_schemas.runner import PROTOCOL, Held, Order, Question, Report

_PATIENCE_SECONDS = 2, 60  # before starting a crashed daemon: at first, and at most


@dataclass
class _Open:
    question: Question
    answered: anyio.Event = field(default_factory=anyio.Event)
    answer: Any = None


class Link:
    def __init__(self, home: Home, attempt_id: str, held: Held) -> None:
        self._held = held
        self._home = home
        self._attempt_id = attempt_id
        self._open: dict[str, _Open] = {}
        self._connection: anyio.CancelScope | None = None
        self._news = anyio.Event()
        self._stranded = anyio.Event()
        self.attached = anyio.Event()
        self.stop_requested = anyio.Event()
        self._ordered: set[str] = set()
        self._new_orders, self.orders = anyio.create_memory_object_stream[Order](math.inf)

    def notify(self) -> None:
        self._news.set()
        if not self._connection:
            self._stranded.set()

    async def ask(self, question: Question) -> Any:
        waiting = self._open[question["id"]] = _Open(question)
        self.notify()
        try:
            await waiting.answered.wait()
            return waiting.answer
        finally:
            del self._open[question["id"]]
            self.notify()

    def answer_all(self, answer: object) -> None:
        for question_id in self._open:
            self._answer(question_id, answer)

    async def serve(self, listener: SocketListener) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._revive_daemon)
            await listener.serve(self._talk)

    async def _talk(self, stream: SocketStream) -> None:
        lines = (line async for batch in line_batches(stream) for line in batch)
        async with stream, anyio.create_task_group() as tasks:
            if not self._is_daemon(await anext(lines, b"")):
                return
            if self._connection:
                self._connection.cancel()
            self._connection = tasks.cancel_scope
            self.attached.set()
            tasks.start_soon(self._report, Sender(stream))
            async for line in lines:
                command = json.loads(line)
                if command.get("stop"):
                    self.stop_requested.set()
                elif "answer" in command:
                    self._answer(command["id"], command["answer"])
                elif (order := command.get("order")) and order["id"] not in self._ordered:
                    self._ordered.add(order["id"])
                    self._new_orders.send_nowait(order)
            tasks.cancel_scope.cancel()
        if self._connection is tasks.cancel_scope:
            self._connection = None
            self.notify()

    def _is_daemon(self, greeting: bytes) -> bool:
        """Some sandboxes can hide a file but not a socket. What is said here decides approvals, and holds secrets."""
        with suppress(OSError):
            return hmac.compare_digest(greeting, self._home.run(self._attempt_id).key.read_bytes())
        return False

    def _answer(self, question_id: str, answer: object) -> None:
        if (waiting := self._open.get(question_id)) and not waiting.answered.is_set():
            waiting.answer = answer
            waiting.answered.set()

    async def _report(self, sender: Sender) -> None:
        sent: set[str] = set()
        first = {"held": self._held}
        while True:
            self._news = anyio.Event()
            unsent = [waiting.question for key, waiting in self._open.items() if key not in sent]
            sent = set(self._open)
            report = Report(protocol=PROTOCOL, attemptId=self._attempt_id, open=list(sent), questions=unsent)
            await sender.send(encode({**report, **first}))
            first = {}
            await self._news.wait()

    async def _revive_daemon(self) -> None:
        """With no client around to restart a crashed daemon, an agent would wait all night for an answer or a tool."""
        patience, longest = _PATIENCE_SECONDS
        while True:
            await anyio.sleep(patience)
            if self._connection:
                patience = _PATIENCE_SECONDS[0]
                self._stranded = anyio.Event()
                await self._stranded.wait()
                continue
            if self._home.socket.exists():  # a daemon that was told to stop removes it
                adopt_orphans(False)  # or the daemon would become part of this run, and end with it
                with suppress(Refusal, OSError):
                    await anyio.to_thread.run_sync(start_daemon, self._home, abandon_on_cancel=True)
                adopt_orphans(True)
            patience = min(2 * patience, longest)
