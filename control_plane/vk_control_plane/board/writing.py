"""The operations that change the board."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import select

from vk_control_plane.board import dependencies
from vk_control_plane.board import tasks as board
from vk_control_plane.board.reading import BoardArguments, OnBoardTask, Status, TaskType, view
from vk_control_plane.operations.arguments import CommandLine, Name, PathText, Title
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role, enclosing_repository
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.store.tables import workspaces
from vk_schemas import Refusal, limits
from vk_schemas.envelope import CommitPolicy
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, now

Priority = Literal["low", "medium", "high"]
Description = Annotated[str, Field(max_length=limits.DESCRIPTION_CHARS)]
VerifyLines = Annotated[list[CommandLine], Field(max_length=limits.VERIFY_LINES)]


class TaskFields(BoardArguments):
    title: Title | None = None
    description: Description | None = None
    type: TaskType | None = None
    priority: Priority | None = None
    project: Name | None = None
    sprint: Name | None = None
    commit_policy: CommitPolicy | None = None
    repo: PathText | None = Field(None, description="Path. Default: the repository this server was started in")
    base_branch: Name | None = Field(None, description="Default: the repository's current branch")
    verify: VerifyLines | None = Field(None, description="Shell lines that must pass when the agent has finished")
    depends_on: Annotated[list[Name], Field(max_length=limits.DEPENDENCIES)] | None = None


class CreateTask(TaskFields):
    title: Title


class UpdateTask(TaskFields):
    id: Name
    status: Status | None = None


# In the order in which Veritas Kanban reports them.
_FIELDS = (
    *("title", "description", "status", "type", "priority", "project", "sprint", "commit_policy"),
    *("repo", "base_branch", "verify", "depends_on"),
)
_DEFAULTS = {**dict.fromkeys(_FIELDS[:-1]), "description": "", "type": "code", "priority": "medium"}


def repository_at(caller: Caller, given: str) -> str:
    named = caller.env["HOME"] + given[1:] if given.partition("/")[0] == "~" and "HOME" in caller.env else given
    path = os.path.realpath(os.path.join(caller.cwd, named))
    if os.path.isdir(path) and (repo := enclosing_repository(Path(path))):
        return repo
    problem = "is not in a git repository" if os.path.isdir(path) else "is not a directory, so no git repository"
    raise Refusal(
        f"`repo`: {one_line(clip(path, 200))} {problem}. Give the path of a checkout, or run `git init` there."
    )


def _columns(caller: Caller, args: TaskFields, before: list[Json] | None) -> Json:
    """The columns that the arguments set. An empty string clears a label."""
    given = {name: value for name in _FIELDS[:-1] if (value := getattr(args, name, None)) is not None}
    given |= {name: None for name in ("project", "sprint", "base_branch") if given.get(name) == ""}
    if args.repo:
        given["repo"] = repository_at(caller, args.repo)
    if args.verify is not None:
        operators = [line["command"] for line in before or [] if line["setBy"] == "operator"]
        if caller.role < Role.OPERATOR and (dropped := [line for line in operators if line not in args.verify]):
            raise Refusal(
                f"Only the operator may remove the verify line `{one_line(dropped[0])}`. Keep it in `verify`."
            )
        # A line that stays keeps its author, or adding to the list would vouch for all of it.
        authors = {line["command"]: line["setBy"] for line in before or []}
        given["verify"] = [{"command": c, "setBy": authors.get(c, caller.actor)} for c in dict.fromkeys(args.verify)]
    return given


def create(tx: Tx, caller: Caller, args: CreateTask, task_id: str | None = None) -> Json:
    task = board.add(tx, {**_DEFAULTS, "repo": caller.repo, **_columns(caller, args, None)}, task_id)
    if args.depends_on:
        dependencies.replace(tx, task["id"], args.depends_on)
    return view(task)


@operation("core", Role.AGENT, "write")
async def create_task(call: Call, args: CreateTask) -> Reply:
    """File a task. The agent sees only its title and description, so put everything it needs there."""
    task = await call.write(lambda tx: create(tx, call.caller, args))
    return Reply(task, f"Task created: {task['id']}\nStatus: todo\nPriority: {task['priority']}\nComments: 0")


@operation("core", Role.AGENT, "write")
async def update_task(call: Call, args: UpdateTask) -> Reply:
    """Change a task. Lists are replaced whole. A run in progress is not affected."""

    def write(tx: Tx) -> Json:
        task = board.find(tx, args.id)
        changes = _columns(call.caller, args, task.verify)
        if changes.get("repo", task.repo) != task.repo:
            _refuse_if_begun(tx, task)
        if args.depends_on is not None:
            dependencies.replace(tx, task.id, args.depends_on)
        return view({**task._asdict(), **(board.change(tx, task, changes) if named else {})})

    named = [UpdateTask.model_fields[name].alias or name for name in _FIELDS if getattr(args, name) is not None]
    task = await call.write(write)
    return Reply(task, f"Task updated: {task['id']}; fields: {', '.join(named) or 'none'}; comments: 0")


def _refuse_if_begun(tx: Tx, task: AnyRow) -> None:
    if tx.first(select(workspaces.c.task_id).where(workspaces.c.task_id == task.id)):
        raise Refusal(f"This task already has a branch in {task.repo}. Create another task for a different `repo`.")


@operation("board", Role.AGENT, "remove")
async def archive_task(call: Call, args: OnBoardTask) -> Reply:
    """Take a task off the board. Its worktree and branch are kept."""
    return await _put_away(call, args.id, "archived")


@operation("board", Role.AGENT, "remove")
async def delete_task(call: Call, args: OnBoardTask) -> Reply:
    """Take a task off the board and mark it deleted. Its worktree and branch are kept."""
    return await _put_away(call, args.id, "deleted")


async def _put_away(call: Call, reference: str, how: str) -> Reply:
    def write(tx: Tx) -> Reply:
        task = board.find(tx, reference)
        board.refuse_during_run(tx, task.id)
        board.change(tx, task, dict.fromkeys(("archived_at", f"{how}_at"), now()), f"task.{how}")
        return Reply({"id": task.id, how: True}, f"Task {how}: {task.id}")

    return await call.write(write)
