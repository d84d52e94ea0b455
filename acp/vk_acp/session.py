"""A session: one editor's view of one task's runs. It holds a place in the journal, and nothing that must be kept.

The relay is told the place after every batch of updates, and hands it to the next daemon.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from vk_acp import asking, content, naming, transcript
from vk_acp.editor import Editor
from vk_acp.prompt_queue import PromptQueue
from vk_acp.transcript import Page, Place
from vk_control_plane.runs import attempts
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow
from vk_schemas import Refusal
from vk_schemas.lines import encode
from vk_schemas.values import Json


class Session:
    def __init__(self, editor: Editor, task_id: str, cwd: str, agent: str | None = None) -> None:
        self.editor = editor
        self.task_id = task_id
        self.id = naming.session_of(task_id)
        self.cwd = cwd
        self.agent = agent  # the person's choice for the next prompt
        self.notice = ""  # to say before anything else
        self.prompts = PromptQueue(self._wake)
        self.page = Page(Place())
        self.closed = False
        self._shown = anyio.Event()  # the editor knows of the session, so it can be asked things
        self._shown_agent: str | None = None
        self._moved = anyio.Event()
        self._telling = anyio.Lock(fast_acquire=True)
        self._following = anyio.CancelScope()
        self._asked: dict[str, anyio.CancelScope] = {}

    @classmethod
    def restored(cls, editor: Editor, state: Json) -> "Session":
        session = cls(editor, state["taskId"], state["cwd"], state["agent"])
        session.notice, session.prompts.typed = state["notice"], set(state["typed"])
        session.follow(Place(state["attemptId"], state["sequence"]))
        if state["shown"]:
            session.show()
        return session

    async def tell(self, *updates: Json, page: Page | None = None) -> None:
        async with self._telling:
            await self._tell(updates, page or replace(self.page, lines=b""))
            self.page = page or self.page

    async def _tell(self, updates: Iterable[Json], page: Page) -> None:
        place = page.place
        state = {
            "sessionId": self.id,
            "taskId": self.task_id,
            "cwd": self.cwd,
            "agent": self.agent,
            "notice": self.notice,
            "typed": list(self.prompts.typed),
            "shown": self._shown.is_set(),
            "attemptId": place.attempt_id,
            "sequence": place.sequence,
            "closed": self.closed,
        }
        lines = page.lines + b"".join(transcript.frame(self.id, update) for update in updates)
        await self.editor.write(lines + encode({"place": state}))

    async def say(self, text: str) -> None:
        await self.tell(content.chunk("agent_message", text))

    @property
    def is_shown(self) -> bool:
        return self._shown.is_set()

    def show(self) -> None:
        self._shown.set()

    def follow(self, start: Place, *, once_shown: bool = False) -> None:
        self._let_go()
        self.page, self._following, self._shown = Page(start, more=True), anyio.CancelScope(), anyio.Event()
        self.editor.tasks.start_soon(self._follow, self._following, once_shown)

    async def close(self) -> None:
        self.closed = True
        self._let_go()
        self._wake()
        await self.tell()

    def _wake(self) -> None:
        self._moved.set()
        self._moved = anyio.Event()

    async def until(self, reached: Callable[[Page], bool]) -> None:
        """Wait until the editor has been told that much, or the session is closed."""
        while not (self.closed or reached(self.page)):
            await self._moved.wait()

    async def options(self) -> list[Json]:
        """The agent, as a config option."""
        last = await self.editor.call.read(lambda tx: attempts.latest(tx, self.task_id))
        ready = {p["name"]: p for p in (await self.editor.perform("list_agents", self.cwd)).data if p["ready"]}
        self._shown_agent = self.agent or (last.agent if last else next(iter(ready), None))
        if not self._shown_agent:
            return []
        names = dict.fromkeys([*ready, self._shown_agent])
        choices = [{"value": n, "name": n, "description": ready.get(n, {}).get("provider", "not ready")} for n in names]
        about = {"id": "agent", "name": "Agent", "category": "model", "description": "Who takes the next prompt"}
        return [{**about, "type": "select", "currentValue": self._shown_agent, "options": choices}]

    def _let_go(self) -> None:
        for scope in (self._following, *self._asked.values()):
            scope.cancel()
        self._asked = {}

    async def _follow(self, following: anyio.CancelScope, once_shown: bool) -> None:
        plane, topic = self.editor.call.plane, journal.runs_of(self.task_id)
        with following:
            if once_shown:
                await self._shown.wait()
            while True:
                last = self.page
                read = partial(
                    transcript.after, home=plane.home, task_id=self.task_id, last=last, own=self.prompts.typed
                )
                page = await plane.store.watch(topic, read, partial(_is_news, last))
                await self.tell(page=page)
                if not page.more:
                    await self._attend(page)
                self._wake()

    async def _attend(self, page: Page) -> None:
        """Bring what the editor is asking, and the agent that it names, up to date."""
        waiting = {approval.id: approval for approval in page.pending}
        for decided in self._asked.keys() - waiting.keys():
            self._asked.pop(decided).cancel()  # the SDK withdraws the request
        for approval in (approval for approval in page.pending if approval.id not in self._asked):
            assert page.projection
            card = page.projection.card_of(approval.id, approval.action.get("toolCallId"))
            scope = self._asked[approval.id] = anyio.CancelScope()
            self.editor.tasks.start_soon(self._ask, scope, approval, card)
        if self._shown.is_set() and page.attempt and (self.agent or page.attempt.agent) != self._shown_agent:
            await self.tell({"sessionUpdate": "config_option_update", "configOptions": await self.options()})

    async def _ask(self, scope: anyio.CancelScope, approval: AnyRow, card: str) -> None:
        with scope, suppress(ConnectionError, Refusal):
            await self.editor.greeted.wait()
            await self._shown.wait()
            if advice := await asking.ask(self.editor, self.id, approval.id, approval.action, card):
                await self.tell(
                    {"sessionUpdate": "tool_call_update", "toolCallId": card, "content": [content.note(advice)]}
                )


def _is_news(last: Page, page: Page) -> bool:
    return last.more or page.place != last.place
