"""For an agent that works somewhere else, and says for itself when it has finished."""

from typing import Annotated

from pydantic import Field
from sqlalchemy import select

from vk_control_plane.operations.arguments import Arguments, Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.profiles import runtime
from vk_control_plane.runs import attempts, conversations, orders
from vk_control_plane.store import tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.values import Json


@operation("runs", Role.AGENT, "read")
async def list_pending_completions(call: Call, args: Arguments) -> Reply:
    """List the runs that complete_agent_attempt could end."""
    running = select(tables.attempts).where(tables.attempts.c.ended.is_(None)).order_by("number")

    def read(tx: Tx) -> list[Json]:
        return [
            {"taskId": a.task_id, "attemptId": a.id, "agent": a.agent, "manifestDigest": manifest["digest"]}
            for a in tx.all(running)
            if attempts.intent_of(a) != "verify"
            and (manifest := attempts.runtime_of(tx, a.id))
            and not runtime.lacks(manifest, "run.callback")
        ]

    return Reply(await call.read(read))


class Complete(OnTask):
    attempt_id: Name
    manifest_digest: Name = Field(description="Of the attempt's provider runtime manifest")
    success: bool
    summary: Annotated[str, Field(max_length=limits.NOTE_CHARS)] = ""


@operation("runs", Role.AGENT, "idempotent")
async def complete_agent_attempt(call: Call, args: Complete) -> Reply:
    """Say that an OpenClaw attempt's agent has finished. Its work is then verified like any other."""
    attempt, manifest = await call.read(
        lambda tx: (found := attempts.find(tx, args.id, args.attempt_id), attempts.runtime_of(tx, found.id) or {})
    )
    if manifest.get("digest") != args.manifest_digest:
        raise Refusal("That is not this attempt's manifest digest. It is in the prompt, and in `vk agents:pending`.")
    if runtime.lacks(manifest, "run.callback"):
        why = f"{attempt.agent} ends its own runs. To end this one now, use stop_agent."
        raise conversations.LifecycleRefusal("unsupported", why)
    action = "succeed" if args.success else "fail"
    if await orders.give(call, attempt.id, action, args.summary, f"{attempt.id}:{action}") is False:
        raise Refusal(f"The agent of {attempt.id} had already finished, so this changed nothing. See get_run.")
    return Reply({"taskId": attempt.task_id, "attemptId": attempt.id, "success": args.success})
