"""The person looks at a checkout, and the agent works in a worktree. This says so where it matters."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vk_acp.content import fenced
from vk_acp.prompts import Prompt
from vk_acp.session import Session
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.identity import enclosing_repository
from vk_control_plane.workspaces.git import Git, printable
from vk_schemas import Refusal
from vk_schemas.text import visible


def checkout_of(cwd: str) -> str | None:
    return enclosing_repository(Path(os.path.realpath(cwd)))


def from_top(cwd: str, path: str = ".") -> str:
    """A path that was typed in the editor's folder, from the top of its checkout."""
    return os.path.relpath(os.path.join(os.path.realpath(cwd), path), top) if (top := checkout_of(cwd)) else path


async def situate(session: Session, prompt: Prompt, task: Task | None) -> Prompt:
    notes, checkout = [], checkout_of(session.cwd)
    if not task and (folder := from_top(session.cwd)) != ".":
        notes.append(f"(The editor is open in `{folder}`.)")
    if checkout and (not task or checkout == task.repo) and (unsent := await _uncommitted(session, checkout, prompt)):
        notes.append(f"(The worktree lacks the uncommitted changes to: {', '.join(unsent)}. They are in {checkout}.)")
        names = fenced(visible("\n".join(unsent)))
        await session.say(
            f"The agent's worktree lacks your uncommitted changes to these. Commit, and `/sync`.\n{names}\n\n"
        )
    return replace(prompt, text="\n\n".join([prompt.text, *notes]))


async def _uncommitted(session: Session, checkout: str, prompt: Prompt) -> list[str]:
    path = os.pathsep.join(filter(os.path.isabs, session.editor.call.caller.env.get("PATH", "").split(os.pathsep)))
    with suppress(Refusal, ValueError):  # it is only advice
        paths = [f":(literal){name}" for name in prompt.linked]
        found = await Git.of(checkout, path).names("status", "--no-renames", "--", *paths) if paths else []
        return [printable(entry[3:]) for entry in found[:20]]
    return []
