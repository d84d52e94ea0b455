"""OpenClaw: a sub-agent of the user's own gateway, driven through `POST /tools/invoke`.

The gateway must see the worktree. It offers no stream over HTTP, so the transcript is read once a second.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from vk_providers.adapters.base import MALFORMED, Adapter, AgentFailed, Evidence, Host
from vk_providers.adapters.openclaw_gateway import ANSWER_SECONDS, Gateway, NotAllowed, Unreachable
from vk_schemas.runner import Action, ActionKind, Attachment, Program
from vk_schemas.values import Json, compact, present, random_id

_TURN_SECONDS = 7 * 24 * 3600
_OUTAGE_SECONDS = 120  # a gateway that is restarting is waited for
_UNFINISHED = ("queued", "running", "blocked")


class OpenClaw(Adapter):
    protocol = "openclaw-tools-invoke"
    offers = frozenset({"run.callback", "tool.calls"})
    probes = frozenset({"run.resume", "run.steer"})
    elsewhere = True

    def __init__(self, program: Program, host: Host) -> None:
        super().__init__(program, host)
        # A session is known by its key, and its tasks only by its label.
        earlier = program["continues"]["id"] if program["continues"] else f"veritas-{random_id(12)} "
        self._label, _, self._key = earlier.partition(" ")
        self._gateway = Gateway(self.env)
        self._seen = 0
        self._turn: anyio.CancelScope | None = None
        self._verdict: tuple[bool, str] | None = None

    async def probe(self) -> Evidence:
        await self._gateway.check("sessions_spawn")
        await self._gateway.invoke("subagents", {"action": "list"})
        sends = False
        with suppress(NotAllowed):
            await self._gateway.check("sessions_send")
            sends = True
        return Evidence(await self._gateway.version(), {"run.resume": sends, "run.steer": sends})

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:  # nothing may go on changing the files
            with anyio.CancelScope(shield=True):
                try:
                    await self._cancel()
                except AgentFailed as failure:
                    self.host.emit("run.error", {"error": f"The sub-agent may still be working. {failure}"})

    async def turn(self, prompt: str, images: Sequence[Attachment] = ()) -> None:
        follows, failure = bool(self._key), None
        with anyio.CancelScope(shield=True):  # so that a child is never started without our learning of it
            if follows:
                await self._read_transcript(tell=False)
            else:
                task = {"task": prompt, "label": self._label, "cwd": str(self.host.worktree), "mode": "run"}
                task |= present(expectsCompletionMessage=False, model=self.program["model"])
                spawned = await self._gateway.invoke("sessions_spawn", task)
                self._key = spawned["childSessionKey"]
        self.opened(f"{self._label} {self._key}", self.program["model"])
        if self._verdict is None:
            async with anyio.create_task_group() as tasks:
                self._turn = tasks.cancel_scope
                tasks.start_soon(self._follow_transcript)
                self.turn_begun.set()
                failure = await (self._follow_up(prompt) if follows else self._await_task())
                tasks.cancel_scope.cancel()
        self._turn = None
        with suppress(AgentFailed):
            await self._read_transcript()
        succeeded, summary = self._verdict or (failure is None, "")
        if not succeeded:
            raise AgentFailed(f"OpenClaw failed: {failure or summary or 'it gave no reason.'}")
        if summary:
            self.host.stream("message.delta", f"\n\n{summary}")

    async def _follow_up(self, message: str) -> str | None:
        """It waits for the reply, which would otherwise start a turn in the gateway's main session."""
        try:
            await self._send(message, "followup", _TURN_SECONDS)
        except AgentFailed as failure:
            return str(failure)
        return None

    async def _await_task(self) -> str | None:
        """Why it failed, if it did."""
        waited, heard = None, anyio.current_time()
        while True:
            try:
                waiting = waited and {"action": "wait", "taskIds": [waited], "timeoutSeconds": ANSWER_SECONDS // 2}
                found = await self._tasks(waiting or {"action": "list"})
            except Unreachable as outage:
                if anyio.current_time() > heard + _OUTAGE_SECONDS:
                    return str(outage)
                await anyio.sleep(1)
                continue
            if not found:
                return "The gateway no longer knows of this task."
            if (status := found[0]["status"]) not in _UNFINISHED:
                return None if status == "completed" else str(found[0].get("error") or status)
            if status == "blocked":  # a wait would return at once
                await anyio.sleep(1)
            waited, heard = found[0]["taskId"], anyio.current_time()

    async def steer(self, text: str) -> bool:
        with suppress(AgentFailed):
            return self._turn is not None and bool(await self._send(text, "steer", 0))
        return False

    async def interrupt(self) -> None:
        self.complete("It was interrupted.", succeeded=False)

    def complete(self, summary: str, *, succeeded: bool) -> bool:
        if self._verdict or (self.turn_begun.is_set() and not self._turn):
            return False
        self._verdict = succeeded, summary
        if self._turn:
            self._turn.cancel()
        return True

    async def _cancel(self) -> None:
        for task in await self._tasks({"action": "list"}):
            if task["status"] in _UNFINISHED:
                await self._gateway.invoke("subagents", {"action": "cancel", "taskId": task["taskId"]})

    async def _tasks(self, query: Json) -> list[Json]:
        return [
            task
            for task in (await self._gateway.invoke("subagents", query))["tasks"]
            if task.get("label") == self._label
        ]

    async def _send(self, message: str, mode: str, wait: int) -> Json:
        sent = {"sessionKey": self._key, "message": message, "mode": mode, "timeoutSeconds": wait}
        return await self._gateway.invoke("sessions_send", sent, _TURN_SECONDS)

    async def _follow_transcript(self) -> None:
        while True:
            await anyio.sleep(1)
            with suppress(AgentFailed):
                await self._read_transcript()

    async def _read_transcript(self, *, tell: bool = True) -> None:
        """Pages count back from the newest message, so one that arrives meanwhile repeats others."""
        unseen: list[Json] = []
        query: Json = {"sessionKey": self._key, "includeTools": True, "offset": 0, "limit": 20}
        while True:
            page = await self._gateway.invoke("sessions_history", query)
            fresh = [message for message in page["messages"] if _number(message) > self._seen]
            unseen[:0] = [message for message in fresh if message not in unseen]
            if not (tell and page.get("hasMore") and fresh and len(fresh) == len(page["messages"])):
                break
            query["offset"] = page["nextOffset"]
        for message in unseen:
            self._seen = _number(message)
            try:
                if tell:
                    self._tell(message)
            except MALFORMED:
                self.host.emit("provider.unknown", {"message": message})

    def _tell(self, message: Json) -> None:
        parts = message["content"] if isinstance(message.get("content"), list) else []
        if message.get("role") == "toolResult":
            output = "\n".join(part.get("text", "") for part in parts)
            self.finished(message["toolCallId"], output, failed=bool(message.get("isError")))
        for part in parts if message.get("role") == "assistant" else []:
            match part:
                case {"type": "text", "text": str(text)}:
                    self.host.stream("message.delta", text)
                case {"type": "thinking", "thinking": str(text)}:
                    self.host.stream("reasoning.delta", text)
                case {"type": "toolCall", "id": str(call_id), "name": str(tool), "arguments": dict(arguments)}:
                    self.started(call_id, self._action(tool, arguments))
                case _:
                    self.host.emit("provider.unknown", {"message": part})

    def _action(self, tool: str, arguments: Json) -> Action:
        match tool, arguments:
            case "exec", {"command": str(command)}:
                return Action(kind="shell", tool=tool, summary=command, paths=[], input=arguments)
            case "read" | "write" | "edit", {"path": str(path)}:
                paths = self.resolve([path])
                kind: ActionKind = "read" if tool == "read" else "edit"
                return Action(kind=kind, tool=tool, summary=", ".join(paths), paths=paths, input=arguments)
        return Action(kind="tool", tool=tool, summary=f"{tool} {compact(arguments)}", paths=[], input=arguments)


def _number(message: Json) -> int:
    return int(message.get("__openclaw", {}).get("seq", 0))
