"""The registry: agents that run elsewhere, say what they can do, and send heartbeats."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field

from vk_control_plane import settings
from vk_control_plane.board import claims
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Label, Name, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas.values import Json, now, present

_BUSY = ("busy", "working", "thinking", "sub-agent")
_COUNTED = ("online", "busy", "idle", "offline")


class Heartbeat(Arguments):
    agent: Label
    status: Literal["online", "busy", "working", "thinking", "sub-agent", "idle", "error", "offline"] | None = None
    task_id: Name | None = Field(None, description="What it is working on")
    sub_agent_count: Annotated[int, Field(ge=0, le=10**6)] | None = None
    model: Name | None = None
    role: Name | None = None
    capabilities: Annotated[list[Label], Field(max_length=100)] | None = None
    remove: bool = Field(False, description="Take it off the registry")


def beat(tx: Tx, args: Heartbeat) -> Json:
    key = args.agent.casefold()
    before = documents.get(tx, tables.roster, key) or {"registeredAt": now(), "status": "offline"}
    after = before | given(args, "status", "sub_agent_count", "model", "role", "capabilities")
    after |= {"id": key, "name": args.agent, "lastHeartbeat": now()}
    if args.task_id is not None:
        after |= {"taskId": board.find(tx, args.task_id).id, "status": args.status or "busy"}
    elif args.status is None and before["status"] == "offline":
        after["status"] = "online"
    if after["status"] not in _BUSY:
        after = present(**after | {"taskId": None, "subAgentCount": None})
    documents.put(tx, tables.roster, key, after)
    if any(before.get(name) != after.get(name) for name in ("status", "taskId")):
        journal.record(tx, "agent.status", {"agent": args.agent, "state": after["status"]}, after.get("taskId"))
    for task in board.matching(tx, board.tagged("holder", tables.tags.c.value == key)):
        board.store(tx, task, claims.lapsed(task) if after["status"] == "offline" else claims.kept_alive(task, key))
    return _as_it_stands(tx, after)


def _as_it_stands(tx: Tx, agent: Json) -> Json:
    if agent["lastHeartbeat"] < now(-settings.current(tx).offline_seconds):
        return agent | {"status": "offline", "lastStatus": agent["status"]}
    if not (task := board.exactly(tx, agent.get("taskId", ""))):
        return agent
    if task.shelf or task.status == "done":
        return present(**agent | {"status": "idle", "taskId": None})
    return agent | {"taskTitle": task.title}


@operation("team", Role.AGENT, "idempotent")
async def heartbeat(call: Call, args: Heartbeat) -> Reply:
    """Register an agent, or say that it is still there and what it is doing. This renews its claims."""

    def write(tx: Tx) -> Json:
        if args.remove:
            return {"id": args.agent.casefold(), "removed": documents.remove(tx, tables.roster, args.agent.casefold())}
        return beat(tx, args)

    return Reply(await call.write(write))


class ListRegistered(Arguments):
    capability: Name | None = None


@operation("team", Role.AGENT, "read")
async def list_registered_agents(call: Call, args: ListRegistered) -> Reply:
    """List the agents that have sent heartbeats, with counts. One that has gone quiet is offline."""
    everyone = await call.read(lambda tx: [_as_it_stands(tx, agent) for agent in documents.every(tx, tables.roster)])
    found = [agent for agent in everyone if args.capability in (None, *agent.get("capabilities", []))]
    counts = Counter("busy" if agent["status"] in _BUSY else agent["status"] for agent in found)
    return Reply({"agents": found, "stats": {"total": len(found), **dict.fromkeys(_COUNTED, 0), **counts}})
