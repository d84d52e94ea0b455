"""Slash commands. Each returns the attempt that it has started, if any."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial

from vk_acp import situating
from vk_acp.content import fenced
from vk_acp.session import Session
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.registry import Reply
from vk_control_plane.runs.conversations import LifecycleRefusal
from vk_schemas import Refusal
from vk_schemas.text import visible
from vk_schemas.values import Json, present

Handler = Callable[[Session, str, str | None], Awaitable[str | None]]

_PATCH_BYTES = 128 * 1024
_COMMANDS: dict[str, tuple[Handler, str, str | None]] = {}


def _command(arguments: str = "()", hint: str | None = None) -> Callable[[Handler], Handler]:
    """`arguments` is a pattern with one group. Anything else is refused: `/merge these two` must merge nothing."""

    def register(handler: Handler) -> Handler:
        _COMMANDS[handler.__name__] = handler, arguments, hint
        return handler

    return register


def listing() -> Json:
    available = [
        present(name=name, description=inspect.getdoc(handler), input=hint and {"hint": hint})
        for name, (handler, _, hint) in _COMMANDS.items()
    ]
    return {"sessionUpdate": "available_commands_update", "availableCommands": available}


def find(text: str) -> Callable[[Session, str], Awaitable[str | None]] | None:
    typed = re.fullmatch(r"/(\w+)(?:\s+(.*))?", text.strip(), re.DOTALL)
    if not typed or typed[1] not in _COMMANDS:
        return None
    handler, arguments, hint = _COMMANDS[typed[1]]
    if typed[2] and not re.fullmatch(arguments, typed[2]):
        raise Refusal(f"/{typed[1]} takes {f'only `{hint}`' if hint else 'nothing after it'}. Nothing was done.")
    given = re.fullmatch(arguments, typed[2] or "")
    return partial(_run, handler, given and given[1])


async def _run(handler: Handler, given: str | None, session: Session, key: str) -> str | None:
    if not await session.editor.call.read(lambda tx: board.exactly(tx, session.task_id)):
        await session.say("This thread has no task yet. Your first prompt files one, and starts an agent on it.")
        return None
    return await handler(session, key, given or None)


async def _on_task(session: Session, operation: str, **arguments: object) -> Reply:
    return await session.editor.perform(operation, session.cwd, id=session.task_id, **arguments)


async def _report(session: Session, text: str, notes: list[str]) -> None:
    await session.say("\n\n".join([text, *(fenced(visible(note)) for note in notes)]) + "\n")


@_command(r"(`[^`]+`|\S+)", "PATH")
async def diff(session: Session, key: str, path: str | None) -> None:
    """Show the task's changes"""
    if path:  # a link has been made relative to the top already
        path = path.strip("`") if path.startswith("`") else situating.from_top(session.cwd, path)
    reply = await _on_task(session, "get_task_diff", path=path, maxBytes=_PATCH_BYTES)
    if (await _on_task(session, "get_task")).data["status"] == "done":
        reply.notes.insert(0, "The task is done. This is the work that it was finished with.")
    patch = visible(reply.data["patch"].replace("\r\n", "\n"))
    nothing = f"Nothing has changed in:\n{fenced(visible(path))}" if path else "Nothing has changed."
    if reply.data["truncated"]:
        reply.notes[-1] = "This is not all of it. Name a path, or use `vk diff`."
    await _report(session, fenced(patch, "diff") if patch else nothing, reply.notes)


@_command(r"((?:add|remove)\s+.+)", "add COMMAND | remove COMMAND")
async def verify(session: Session, key: str, change: str | None) -> str:
    """Run the task's checks on its worktree as it stands, after adding or removing one"""
    lines = {verb: [line] for verb, line in [change.split(maxsplit=1)]} if change else {}
    return str((await _on_task(session, "verify_task", **lines, requestKey=key)).data["attemptId"])


@_command()
async def sync(session: Session, key: str, nothing: str | None) -> None:
    """Bring your later commits into the task's worktree"""
    await _report(session, fenced((await _on_task(session, "sync_task")).data["note"]), [])


@_command("(--force)", "--force")
async def merge(session: Session, key: str, force: str | None) -> None:
    """Merge the task's work into its base branch"""
    reply = await _on_task(session, "merge_task", force=bool(force))
    await _report(session, f"Merged into `{reply.data['baseBranch']}` as `{reply.data['commit'][:12]}`.", reply.notes)


@_command()
async def status(session: Session, key: str, nothing: str | None) -> None:
    """Show the task, its latest run, and what is waiting"""
    task = (await _on_task(session, "get_task")).data
    lines = [f"{task['id']}: {task['title']}", f"Task: {task['status']}"]
    if "attempt" in task:
        run = (await _on_task(session, "get_run")).data
        usage, place = run["usage"], task["git"]
        cost = f", ${usage['costUsd']:.4f}" if usage.get("costUsd") else ""
        lines += [f"Run: {run['status']} ({run['agent']}, {run['attemptId']}). {run['reason'] or ''}".strip()]
        lines += [
            f"Branch: {place['branch']}, from {place['baseBranch']}",
            f"Worktree: {place.get('worktreePath', 'removed')}",
        ]
        lines += [f"Changed: {name}" for name in run["changedFiles"]]
        lines += [f"{'Passed' if check['passed'] else 'Failed'}: {check['command']}" for check in run["verification"]]
        lines += [f"Waiting: {approval['action']} ({approval['id']})" for approval in run["pendingApprovals"]]
        lines += [f"That run used: {usage['totalTokens']:,} tokens{cost}"] if usage else []
    await _report(session, fenced(visible("\n".join(lines))), [])


@_command()
async def stop(session: Session, key: str, nothing: str | None) -> None:
    """Interrupt the run in progress, whoever started it"""
    try:
        note = (await _on_task(session, "control_agent_conversation", action="interrupt")).data["note"]
    except LifecycleRefusal:
        note = "Nothing is running."
    await _report(session, note, [])


@_command()
async def compact(session: Session, key: str, nothing: str | None) -> str:
    """Have the agent shorten its conversation"""
    reply = await _on_task(session, "control_agent_conversation", action="compact", requestKey=key)
    return str(reply.data["attemptId"])
