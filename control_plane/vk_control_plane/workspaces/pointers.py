"""The `.git` entries that git would trust if the user ran it in a worktree: its own, and its submodules'.

Landlock cannot protect a file in a writable directory, and no backend can stop one being made. So they are noted before
a sandboxed run, and put back once its processes have gone.
"""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path, PurePath

import anyio

from vk_control_plane.workspaces import submodules
from vk_control_plane.workspaces.worktrees import Worktree
from vk_providers import untrusted
from vk_providers.home import write_private
from vk_schemas import Refusal
from vk_schemas.values import random_id

_POINTER_BYTES = 8192


async def find(worktree: Worktree) -> list[Path]:
    """Where they are, or would be."""
    return [path / ".git" for path in [worktree.path, *await submodules.directories(worktree.git, worktree.git_dir)]]


def note(worktree: Worktree, pointers: list[Path], record: Path) -> None:
    noted = {str(path.relative_to(worktree.path)): path for path in pointers}
    for name, path in noted.items():
        if name != ".git" and path.is_dir() and not path.is_symlink():
            raise Refusal(
                f"The submodule {path.parent} is a repository of its own, whose settings the sandbox cannot protect. "
                "Move it out of the worktree, or use a profile with `--sandbox none`."
            )
    texts = {name: _text(worktree.path, name) for name in noted}
    leads_to = (texts[".git"] or "").removeprefix("gitdir: ").rstrip("\n")
    if os.path.normpath(worktree.path / leads_to) != str(worktree.git_dir):  # an earlier run may have left another
        texts[".git"] = f"gitdir: {worktree.git_dir}\n"
    write_private(record, json.dumps(texts).encode())


def reopen(root: Path, *needed: Path) -> None:
    """Landlock lets an agent change any mode, and so shut us out of what undoes its other changes."""
    for path in needed:
        for step in [*(parent for parent in reversed(path.parents) if parent.is_relative_to(root)), path]:
            with suppress(OSError):
                if not _open_up(step) and stat.S_ISREG(mode := step.lstat().st_mode):
                    step.chmod(mode | stat.S_IRUSR)


async def restore(worktree: Path, record: Path) -> dict[str, str | None]:
    """Returns those that had changed, and where the agent's version of each now is. Safe to repeat."""
    try:
        noted: dict[str, str | None] = json.loads(await anyio.Path(record).read_bytes())
    except FileNotFoundError:
        return {}
    return await anyio.to_thread.run_sync(_restore, worktree, noted)


def _restore(worktree: Path, noted: dict[str, str | None]) -> dict[str, str | None]:
    changed: dict[str, str | None] = {}
    for name, text in noted.items():
        path = worktree / name
        # The agent may have taken away the permissions that this needs.
        if not all(_open_up(worktree / parent) for parent in reversed(PurePath(name).parents)):
            continue
        if os.path.lexists(path) and (text is None or _text(worktree, name) != text):
            _open_up(path)
            changed[name] = str(path.rename(worktree.with_name(f"displaced-git-{random_id(6)}")))
        if text is not None and not os.path.lexists(path):
            untrusted.write(worktree, name, os.fsencode(text))
            changed.setdefault(name, None)
    return changed


def _text(worktree: Path, name: str) -> str | None:
    with suppress(OSError), untrusted.reading(worktree, name) as file:
        return os.fsdecode(file.read(_POINTER_BYTES))
    return None


def _open_up(path: Path) -> bool:
    """Whether it is a directory, and not a link to one."""
    if not os.path.lexists(path) or not stat.S_ISDIR(mode := path.lstat().st_mode):
        return False
    if ~mode & stat.S_IRWXU:
        path.chmod(mode | stat.S_IRWXU)
    return True
