"""What a new worktree needs that git does not give it."""

import os
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field
from sqlalchemy import delete, insert, select

from vk_control_plane.board.writing import repository_at
from vk_control_plane.operations.arguments import Arguments, CommandLine, PathText
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import setups
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json


def setup_of(tx: Tx, repo: str) -> Json:
    row = tx.first(select(setups).where(setups.c.repo == repo))
    return row._asdict() if row else {"repo": repo, "files": [], "command": None}


def refuse_hidden_copies(repo: Path, patterns: list[str], hidden: list[str]) -> None:
    """A copy in the worktree would hand the agent what its sandbox hides."""
    secrets = [Path(os.path.realpath(path)) for path in hidden]
    for match in (match.resolve() for pattern in patterns if secrets for match in repo.glob(pattern)):
        for secret in secrets:
            if secret.is_relative_to(match) or match.is_relative_to(secret):
                raise Refusal(f"Set-up would copy {secret}, which is hidden from agents. Change `vk worktrees setup`.")


class OnRepository(Arguments):
    repo: PathText = "."


class SetSetup(OnRepository):
    files: Annotated[list[PathText], Field(max_length=200)] = []
    command: CommandLine | None = None


@operation("admin", Role.OPERATOR, "read")
async def get_worktree_setup(call: Call, args: OnRepository) -> Reply:
    """Read what is copied into, and run in, each new worktree of a repository."""
    return Reply(await call.read(lambda tx: setup_of(tx, repository_at(call.caller, args.repo))))


@operation("admin", Role.OPERATOR, "idempotent")
async def set_worktree_setup(call: Call, args: SetSetup) -> Reply:
    """Set what is copied into, and run in, each new worktree of a repository."""
    for pattern in args.files:
        parts = PurePosixPath(pattern).parts
        if not parts or parts[0].startswith("/") or ".." in parts or any("**" in p and p != "**" for p in parts):
            raise Refusal(
                f"`{one_line(pattern)}` is no path or glob inside the repository. Write it like `config/*.env`."
            )

    def write(tx: Tx) -> Json:
        setup = {"repo": repository_at(call.caller, args.repo), "files": args.files, "command": args.command}
        tx.run(delete(setups).where(setups.c.repo == setup["repo"]))
        tx.run(insert(setups), **setup)
        journal.record(tx, "setup.changed", setup)
        return setup

    return Reply(await call.write(write))
