"""Carrying a task on: with a message, review comments or its failed checks, by the same agent or another."""

import re
from typing import Annotated

from pydantic import Field

from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.profiles import runtime
from vk_control_plane.profiles.catalog import Profile
from vk_control_plane.runs import attempts, conversations, launch, planning
from vk_control_plane.runs.control import FromEditor, Message, started
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.store.database import AnyRow, Tx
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


def policy_for(tx: Tx, task: Task) -> CommitPolicy | None:
    """A policy that was given for one attempt holds for those that carry it on."""
    last = attempts.latest(tx, task.id)
    inherited = attempts.envelope_of(tx, last.id).commit_policy if last else None
    return inherited if inherited == "forbidden" or not task.commit_policy else None


def _last_conversation(tx: Tx, task_id: str, profile: Profile) -> AnyRow | None:
    """This agent's own, whoever has worked on the task since."""
    for attempt in attempts.on_the_work(tx, task_id):
        record = attempt.conversation or {}
        if (attempt.agent, attempt.provider) == (profile.name, profile.provider) and "conversationId" in record:
            ended = conversations.obstacle("resume", record, running=False)
            return None if ended else attempts.end_of_conversation(tx, attempt)
    return None


@operation("board", Role.AGENT, "write")
async def continue_task(call: Call, args: ContinueTask) -> Reply:
    """Send a task's agent a message or review comments, along with any verification that failed. Another `agent`
    takes over in the same worktree. Each goes on with its own conversation if it can, and is briefed on the rest."""

    def read(tx: Tx) -> tuple[Task, AnyRow | None, CommitPolicy | None]:
        task = planning.startable(tx, args.id)
        last = next(iter(attempts.on_the_work(tx, task.id)), None)
        return task, last, policy_for(tx, task)

    task, last, policy = await call.read(read)
    agent = args.agent or (last.agent if last else None)
    if (
        last
        and (last.status, last.reason, last.agent) == ("complete", None, agent)
        and not (args.message or args.comments)
    ):
        raise Refusal("The last run is complete, so there is nothing to send back. Give a `message` or `comments`.")
    checked = await planning.plan(call, agent, task)
    reviewed = (last.result["snapshot"] if last else None) or checked.base.commit
    comments = [await _with_code(checked, reviewed, comment) for comment in args.comments]
    message = "\n\n".join(filter(None, [args.message, "Address these review comments." * bool(comments), *comments]))
    if last and not message:
        failed = any(not check["passed"] for check in last.result["verification"])
        message = "Verification failed. Fix the cause." if failed else "Carry on with the task."

    profile, source = checked.profile, None
    if not runtime.lacks(checked.runtime, "run.resume"):
        source = await call.read(lambda tx: _last_conversation(tx, task.id, profile))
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


async def _with_code(checked: planning.Plan, commit: str, comment: str) -> str:
    parts = _COMMENT.fullmatch(comment.strip())
    first, last = (int(parts["first"] or 1), int(parts["last"] or parts["first"] or 1)) if parts else (0, 0)
    if not parts or not 0 < first <= last or "\0" in parts["path"]:
        raise Refusal(f"Write the comment `{one_line(clip(comment, 60))}` as `PATH:LINE: text`, or `PATH: text`.")
    for version in (commit, checked.base.commit):  # it may be about a file that the agent deleted
        if (shown := await checked.repo.attempt("cat-file", "-p", f"{version}:{parts['path']}")).code == 0:
            break
    else:
        raise Refusal(
            f"The task has no `{one_line(clip(parts['path'], 200))}`. Give a comment's path as the diff does."
        )
    if not parts["first"]:
        return f"{parts['path']}:\n{parts['text']}"
    lines = shown.stdout.decode(errors="replace").split("\n")[first - 1 : last]
    quoted = [f"> {clip(line, 300)}" for line in lines[:_QUOTED_LINES]]
    return "\n".join([f"{parts['path']}:{first}{f'-{last}' * (last > first)}:", *quoted, "", parts["text"]])
