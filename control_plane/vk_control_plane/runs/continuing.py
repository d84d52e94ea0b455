"""Carrying a task on: with a message, review comments or its failed checks, by the same agent or another."""

import re
from typing import Annotated

from pydantic import Field

from vk_control_plane.board import writing
from vk_control_plane.operations.arguments import Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, invoke, operation
from vk_control_plane.profiles import runtime
from vk_control_plane.runs import attempts, conversations, launch, planning
from vk_control_plane.runs.control import FromEditor, Message, started
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.workspaces.git import Git
from vk_schemas import Refusal, limits
from vk_schemas.envelope import CommitPolicy
from vk_schemas.text import clip, one_line

_COMMENT = re.compile(
    r"(?P<path>[^\n]+?)(?::(?P<first>\d{1,9})(?:-(?P<last>\d{1,9}))?:|:(?=\s))\s*(?P<text>\S.*)", re.S
)
_QUOTED_LINES = 20

Comment = Annotated[str, Field(max_length=limits.NOTE_CHARS)]


class ContinueTask(FromEditor, OnTask):
    message: Message | None = None
    comments: Annotated[
        list[Comment], Field(max_length=limits.REVIEW_COMMENTS, description="Each `PATH:LINE: text`")
    ] = []
    agent: Name | None = Field(None, description="Default: the last one")


def policy_for(tx: Tx, task: AnyRow) -> CommitPolicy | None:
    """A policy that was given for one attempt holds for those that carry it on."""
    last = attempts.latest(tx, task.id)
    inherited = attempts.envelope_of(tx, last.id).commit_policy if last else None
    return inherited if inherited == "forbidden" or not task.commit_policy else None


def _last_conversation(history: list[AnyRow]) -> AnyRow | None:
    """Past the attempts that never reached their agent."""
    for attempt in history:
        if "conversationId" in (record := attempt.conversation or {}):
            return None if conversations.obstacle("resume", record, running=False) else attempt
    return None


@operation("board", Role.AGENT, "write")
async def continue_task(call: Call, args: ContinueTask) -> Reply:
    """Send a task's agent a message or review comments, along with any verification that failed. Its conversation
    goes on if it can. Otherwise, or for another `agent`, a new one starts in the same worktree, with a brief."""

    def read(tx: Tx) -> tuple[AnyRow, list[AnyRow], CommitPolicy | None]:
        task = planning.startable(tx, args.id)
        return task, list(attempts.newest_first(tx, task.id)), policy_for(tx, task)

    task, history, policy = await call.read(read)
    last = next((attempt for attempt in history if attempts.intent_of(attempt) != "compact"), None)
    agent = args.agent or (last.agent if last else None)
    if last and (last.status, last.agent) == ("complete", agent) and not (args.message or args.comments):
        raise Refusal("The last run is complete, so there is nothing to send back. Give a `message` or `comments`.")
    checked = await planning.plan(call, agent, task)
    reviewed = last.result["snapshot"] if last else None
    comments = [await _with_code(checked.repo, reviewed or checked.base.commit, comment) for comment in args.comments]
    message = "\n\n".join(filter(None, [args.message, "Address these review comments." * bool(comments), *comments]))
    if last and not message:
        failed = any(not check["passed"] for check in last.result["verification"])
        message = "Verification failed. Fix the cause." if failed else "Carry on with the task."

    source = _last_conversation(history)
    profile = checked.profile
    if not source or (source.agent, source.provider) != (profile.name, profile.provider):
        source = None
    if runtime.lacks(checked.runtime, "run.resume"):
        source = None
    opening = Opening(
        intent="follow-up" if source else "fresh",
        message=message or None,
        attachments=args.files,
        parent_id=parent.id if (parent := source or last) else None,
        continues=conversations.continuation(source.conversation) if source else None,
        or_afresh=source is not None,
        commit_policy=policy,
        request_key=args.request_key,
    )
    reply = started({**await launch.start(call, task.id, checked, opening), "intent": opening.intent})
    if last and not source:
        reply.notes.append(f"{profile.name} starts a new conversation, with a brief of what has happened.")
    return reply


async def _with_code(repo: Git, commit: str, comment: str) -> str:
    if not (parts := _COMMENT.fullmatch(comment.strip())):
        raise Refusal(f"Write the comment `{one_line(clip(comment, 60))}` as `PATH:LINE: text`, or `PATH: text`.")
    if not parts["first"]:
        return f"{parts['path']}:\n{parts['text']}"
    first, last = int(parts["first"]), int(parts["last"] or parts["first"])
    shown = await repo.attempt("cat-file", "blob", f"{commit}:{parts['path']}") if "\0" not in parts["path"] else None
    # A comment may be about a line that was deleted, so one that is not there is no error.
    lines = shown.stdout.decode(errors="replace").split("\n") if shown and shown.code == 0 else []
    quoted = [f"> {clip(line, 300)}" for line in lines[max(first - 1, 0) : last][:_QUOTED_LINES]]
    return "\n".join([f"{parts['path']}:{first}{f'-{last}' * (last > first)}:", *quoted, "", parts["text"]])


class VerifyTask(FromEditor, OnTask):
    add: writing.VerifyLines = Field([], description="Shell lines to add to the task's own")


@operation("runs", Role.AGENT, "write")
async def verify_task(call: Call, args: VerifyTask) -> Reply:
    """Run a task's verification on its worktree as it stands, edits by hand included, without starting an agent.
    It is a run like any other: follow it with get_run."""

    def read(tx: Tx) -> tuple[AnyRow, AnyRow, CommitPolicy | None]:
        task = planning.startable(tx, args.id)
        if not (task.verify or args.add):
            raise Refusal("This task has no `verify` lines. Give one, such as `make test`.")
        return task, attempts.find(tx, task.id), policy_for(tx, task)

    task, last, policy = await call.read(read)
    checked = await planning.survey(call, last.agent, task.repo, task.base_branch, task.project, checks_only=True)
    if checked.leaks:
        raise Refusal("\n".join(checked.leaks))
    if args.add:
        lines = [*(line["command"] for line in task.verify or []), *args.add]
        await invoke(call, "update_task", {"id": task.id, "verify": lines})
    opening = Opening("verify", parent_id=last.id, commit_policy=policy, request_key=args.request_key)
    return Reply(await launch.start(call, task.id, checked, opening))
