"""The methods of ACP v1. The SDK's router checks their parameters, and spreads `_meta` into keyword arguments."""

import os
from pathlib import Path
from typing import Any

import anyio
from sqlalchemy import select

from acp import RequestError, schema
from vk_acp import commands, naming, situating, turns
from vk_acp.editor import Editor
from vk_acp.session import Session
from vk_acp.transcript import Place
from vk_control_plane.board import tasks as board
from vk_control_plane.profiles import catalog
from vk_control_plane.runs import attempts
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import tasks
from vk_schemas import Refusal, __version__
from vk_schemas.editors import METHODS, PROTOCOL_VERSION
from vk_schemas.limits import PATH_CHARS
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, present

_INVALID, _NOT_FOUND = -32602, -32002
_LISTED = 100
_OWN_SERVERS = (
    "This editor's MCP servers are not started or stored, and the agent does not get them. "
    "To give it tools, see `vk tool-servers`.\n\n"
)


class Agent:
    def __init__(self, editor: Editor, task_id: str | None, agent: str | None) -> None:
        """With `task_id`, that is the only task that the editor sees."""
        self._editor = editor
        self._task_id = task_id
        self._agent = agent
        self.sessions: dict[str, Session] = {}

    async def initialize(self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any) -> Json:
        forms = client_capabilities and client_capabilities.elicitation and client_capabilities.elicitation.form
        self._editor.shows_forms = forms is not None
        self._editor.greeted.set()
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "veritas", "title": "Veritas", "version": __version__},
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
                "mcpCapabilities": {"http": False, "sse": False},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
            },
            "authMethods": [],
            "_meta": {
                "veritas/providerNeutral": True,
                "veritas/durableRuns": True,
                "veritas/supportedMethods": METHODS,
            },
        }

    async def new_session(self, cwd: str, mcp_servers: list[object] | None = None, **meta: Any) -> Json:
        named = meta.get("veritas/taskId", meta.get("veritasTaskId"))
        if not isinstance(named, str | None):
            raise RequestError(_INVALID, "`veritas/taskId` must be a task's id.")

        def read(tx: Tx) -> tuple[str, Place]:
            reference = named if named is not None else self._task_id or self._task_at(cwd)
            if reference is None:
                return naming.reserve(tx), Place()
            last = attempts.latest(tx, task_id := board.find(tx, reference).id)
            return task_id, Place(last.id, last.last_sequence if last.ended else 0) if last else Place()

        _require_absolute(cwd)
        try:
            task_id, start = await self._editor.call.read(read)
        except Refusal as why:
            raise RequestError(_NOT_FOUND, str(why)) from None
        is_open = naming.session_of(task_id) in self.sessions
        session = await self._open(task_id, cwd, mcp_servers)
        if not is_open:
            session.follow(start, once_shown=True)
        return {"sessionId": session.id, **await self._describe(session)}

    async def load_session(self, **params: Any) -> Json:
        return await self._take_up(replay=True, **params)

    async def resume_session(self, **params: Any) -> Json:
        return await self._take_up(replay=False, **params)

    async def _take_up(
        self, /, session_id: str, cwd: str, replay: bool, mcp_servers: list[object] | None = None, **meta: Any
    ) -> Json:
        task_id = naming.task_of(session_id)
        named, after = meta.get("veritas/attemptId"), meta.get("veritas/afterSequence")
        if not isinstance(named, str | None) or not (after is None or (type(after) is int and 0 <= after < 2**62)):
            raise RequestError(_INVALID, "`veritas/attemptId` must be a string, and `veritas/afterSequence` a count.")

        def read(tx: Tx) -> Place:
            if not task_id or not (board.exactly(tx, task_id) or naming.may_be_reserved(task_id)):
                raise Refusal(f"There is no session {one_line(clip(session_id, 100))}. session/list gives the ids.")
            attempt = attempts.latest(tx, task_id) if named is None else attempts.find(tx, task_id, named)
            if not attempt or (replay and named is None and after is None):
                return Place()
            if after is None:
                return Place(attempt.id, 0 if replay else attempt.last_sequence)
            return Place(attempt.id, min(after, attempt.last_sequence))

        _require_absolute(cwd)
        try:
            start = await self._editor.call.read(read)
        except Refusal as why:
            raise RequestError(_NOT_FOUND, str(why)) from None
        assert task_id
        # A daemon that has gone may have told some of it, and then the relay has said how much.
        half_told = meta["sending"]["resent"] and session_id in self.sessions and not self.sessions[session_id].is_shown
        session = await self._open(task_id, cwd, mcp_servers)
        if not half_told:
            if replay:
                session.prompts.typed.clear()
            session.follow(start)
        end = await self._editor.call.read(lambda tx: attempts.latest(tx, task_id))
        await session.until(lambda page: end is None or page.has_reached(end))
        return await self._describe(session)

    async def _open(self, task_id: str, cwd: str, mcp_servers: list[object] | None) -> Session:
        if self._task_id not in (None, task_id):
            raise RequestError(
                _INVALID, f"This connection was started with `--task {self._task_id}`, and sees no other."
            )
        # `--agent` is for new work. It does not take over a task that is opened from the list.
        begun = await self._editor.call.read(lambda tx: attempts.latest(tx, task_id))
        fresh = Session(self._editor, task_id, cwd, None if begun and not self._task_id else self._agent)
        session = self.sessions.setdefault(fresh.id, fresh)
        missed = any(getattr(server, "name", None) != "veritas" for server in mcp_servers or [])
        session.cwd, session.notice = cwd, _OWN_SERVERS if missed else ""
        return session

    async def _describe(self, session: Session) -> Json:
        described = {"configOptions": await session.options(), "_meta": {"veritas/taskId": session.task_id}}
        await session.tell()
        return described

    async def answered(self, result: Json) -> None:
        """An editor drops what it is sent about a session before it has the answer that opens it."""
        task_id = result.get("_meta", {}).get("veritas/taskId")
        if "configOptions" in result and task_id and (session := self.sessions.get(naming.session_of(task_id))):
            session.show()
            await session.tell(commands.listing())

    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Json:
        if cursor is not None and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
            raise RequestError(_INVALID, "`cursor` must be the last page's nextCursor.")
        _require_absolute(place := self._editor.call.caller.cwd if cwd is None else cwd)
        query = select(*tasks.c["number", "id", "title", "updated", "repo"]).where(
            board.on_board, tasks.c.type == "code"
        )
        if only := self._task_id or self._task_at(place):
            query = query.where(tasks.c.id == only)
        elif repo := situating.checkout_of(place):
            query = query.where(tasks.c.repo == repo)
        elif cwd is not None:
            return {"sessions": []}
        query = query.where(tasks.c.number < int(cursor or 2**62)).order_by(tasks.c.number.desc()).limit(_LISTED + 1)
        rows = await self._editor.call.read(lambda tx: tx.all(query))
        sessions = [
            {
                "sessionId": naming.session_of(row.id),
                "cwd": cwd or row.repo or place,
                "title": row.title,
                "updatedAt": row.updated,
                "_meta": {"veritas/taskId": row.id},
            }
            for row in rows[:_LISTED]
        ]
        return present(sessions=sessions, nextCursor=str(rows[_LISTED - 1].number) if len(rows) > _LISTED else None)

    async def close_session(self, session_id: str, **_: Any) -> Json:
        if session := self.sessions.pop(session_id, None):
            await session.close()
        return {}

    async def set_config_option(self, session_id: str, config_id: str, value: object, **_: Any) -> Json:
        session = self._session(session_id)
        if config_id != "agent" or not isinstance(value, str):
            raise RequestError(_INVALID, "The only option is `agent`, whose value is a profile's name.")
        available, client = await self._editor.call.read(catalog.load), self._editor.call.caller.env
        try:
            await anyio.to_thread.run_sync(catalog.choose, available, value, client)
        except Refusal as why:
            raise RequestError(_INVALID, str(why)) from None
        session.agent = value
        await session.tell()
        return {"configOptions": await session.options()}

    async def prompt(self, session_id: str, prompt: list[object], sending: Json, **_: Any) -> Json:
        session, key = self._session(session_id), str(sending["key"])
        session.prompts.add(key, cancelled=bool(sending["cancelled"]))
        try:
            return await turns.take(session, prompt, key)
        finally:
            session.prompts.remove(key)

    async def cancel(self, session_id: str, sending: Json, **_: Any) -> None:
        """The prompt that the relay names, or all in progress. With none, the turn that the editor is watching."""
        session = self._session(session_id)
        if keys := [str(sending["key"])] if sending["key"] else session.prompts.in_progress():
            await turns.cancel(session, keys)
        else:
            await turns.interrupt(session)

    def _session(self, session_id: str) -> Session:
        if session := self.sessions.get(session_id):
            return session
        raise RequestError(_NOT_FOUND, f"The session {one_line(clip(session_id, 100))} is not open. Load it first.")

    def _task_at(self, cwd: str) -> str | None:
        """The task in whose worktree a directory is."""
        home, place = self._editor.call.plane.home, Path(os.path.realpath(cwd))
        return next((p.parent.name for p in (place, *place.parents) if p == home.work(p.parent.name).worktree), None)


def _require_absolute(cwd: str) -> None:
    if not os.path.isabs(cwd) or "\0" in cwd or len(cwd) > PATH_CHARS:
        raise RequestError(_INVALID, "`cwd` must be an absolute path.")
