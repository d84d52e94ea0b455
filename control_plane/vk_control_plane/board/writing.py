"""The operations that file and change a task."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasChoices, Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import select

from vk_control_plane import settings
from vk_control_plane.board import changing, dependencies, lists, views
from vk_control_plane.board import tasks as board
from vk_control_plane.board.reading import TaskType
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import CommandLine, Count, Lenient, Name, PathText, Title, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role, enclosing_repository
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import workspaces
from vk_schemas import Refusal, limits
from vk_schemas.envelope import CommitPolicy
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, now

Description = Annotated[str, Field(max_length=limits.DESCRIPTION_CHARS)]
VerifyLines = Annotated[list[CommandLine], Field(max_length=limits.VERIFY_LINES)]
References = Annotated[list[Name], Field(max_length=limits.DEPENDENCIES)]
Revision = Annotated[Count | None, Field(validation_alias=AliasChoices("revision", "expectedRevision"))]


class TaskFields(Lenient):
    title: Title | None = None
    description: Description | None = None
    type: TaskType | None = None
    priority: Literal["low", "medium", "high"] | None = None
    project: Name | None = None
    sprint: Name | None = None
    commit_policy: CommitPolicy | None = None
    repo: PathText | None = Field(None, description="Path. Default: the repository this server was started in")
    base_branch: Name | None = Field(None, description="Default: the repository's current branch")
    verify: VerifyLines | None = Field(None, description="Shell lines that must pass when the agent has finished")
    depends_on: References | None = None
    status: Name | None = None


class CreateTask(TaskFields):
    title: Title
    status: SkipJsonSchema[Name | None] = None


class UpdateTask(TaskFields):
    id: Name
    revision: Revision = Field(None, description="Refuse if the task is no longer at this one")


# In the order in which Veritas Kanban reports them.
FIELDS = (
    *("title", "description", "status", "type", "priority", "project", "sprint", "commit_policy"),
    *("repo", "base_branch", "verify", "depends_on"),
)


def repository_at(caller: Caller, given: str) -> str:
    named = caller.env["HOME"] + given[1:] if given.partition("/")[0] == "~" and "HOME" in caller.env else given
    path = os.path.realpath(os.path.join(caller.cwd, named))
    if os.path.isdir(path) and (repo := enclosing_repository(Path(path))):
        return repo
    problem = "is not in a git repository" if os.path.isdir(path) else "is not a directory, so no git repository"
    raise Refusal(
        f"`repo`: {one_line(clip(path, 200))} {problem}. Give the path of a checkout, or run `git init` there."
    )


def _verify_lines(caller: Caller, before: list[Json], commands: list[str]) -> list[Json]:
    guarded = [line["command"] for line in before if line["setBy"] != "agent"]
    if caller.role < Role.OPERATOR and (dropped := [line for line in guarded if line not in commands]):
        raise Refusal(f"Only the operator may remove the verify line `{one_line(dropped[0])}`. Keep it in `verify`.")
    # A line that stays keeps its author, or adding to the list would vouch for all of it.
    authors = {line["command"]: line["setBy"] for line in before}
    return [{"command": command, "setBy": authors.get(command, caller.actor)} for command in dict.fromkeys(commands)]


def _with_columns(tx: Tx, caller: Caller, task: Task, args: TaskFields) -> Task:
    """An empty string clears a project, sprint or base branch."""
    columns = {name: value for name in FIELDS[:-1] if (value := getattr(args, name)) is not None}
    columns |= {name: None for name in ("project", "sprint", "base_branch") if columns.get(name) == ""}
    for facet, managed in lists.BY_FACET.items():
        if columns.get(facet) not in (None, getattr(task, facet)):
            columns[facet] = managed.resolve(tx, columns[facet])
    if args.repo:
        columns["repo"] = repository_at(caller, args.repo)
    if args.verify is not None:
        columns["verify"] = _verify_lines(caller, task.verify or [], args.verify)
    if columns.keys() & {"repo", "base_branch"} and (imported := task.details.get("git")):
        task = task.having(git={k: v for k, v in imported.items() if k not in given(args, "repo", "base_branch")})
    return task._replace(**columns)


def create(tx: Tx, caller: Caller, args: CreateTask, task_id: str | None = None, **details: object) -> Task:
    at, status = now(), settings.current(tx).first_status
    blank = Task(task_id or board.new_id(tx), "", at, at, tx.actor, tx.actor, {}, status=status, repo=caller.repo)
    task = _with_columns(tx, caller, blank, args).having(**details)
    board.store(tx, None, task)
    journal.record(tx, "task.created", {"title": task.title, "status": task.status}, task.id)
    if task.status != status:
        changing.check(tx, task._replace(id="A new task"))
    if args.depends_on:
        dependencies.replace(tx, task, args.depends_on)
    return task


@operation("core", Role.AGENT, "write")
async def create_task(call: Call, args: CreateTask) -> Reply:
    """File a task. The agent sees only what is on the task, so put everything it needs in the description."""
    task = await call.write(lambda tx: create(tx, call.caller, args))
    return Reply(
        views.own(task), f"Task created: {task.id}\nStatus: {task.status}\nPriority: {task.priority}\nComments: 0"
    )


def current(tx: Tx, reference: str, revision: int | None) -> Task:
    task = board.find(tx, reference)
    if revision not in (None, task.revision):
        raise Refusal(
            f"Conflict: {task.id} is at revision {task.revision}, not {revision}. Nothing was changed. Read it again."
        )
    return task


def edited(tx: Tx, caller: Caller, task: Task, args: TaskFields) -> Task:
    """The task as the arguments would have it. Only its dependencies are stored here."""
    after = _with_columns(tx, caller, task, args)
    if after.repo != task.repo and tx.first(select(workspaces.c.task_id).where(workspaces.c.task_id == task.id)):
        raise Refusal(f"This task already has a branch in {task.repo}. Create another task for a different `repo`.")
    return after if args.depends_on is None else dependencies.replace(tx, after, args.depends_on)


@operation("core", Role.AGENT, "write")
async def update_task(call: Call, args: UpdateTask) -> Reply:
    """Change a task. Lists are replaced whole. A run in progress is not affected."""

    def write(tx: Tx) -> tuple[Task, list[str]]:
        task = current(tx, args.id, args.revision)
        return changing.request(tx, task, edited(tx, call.caller, task, args)) if named else (task, [])

    named = ", ".join(given(args, *FIELDS))
    task, warnings = await call.write(write)
    text = f"Task updated: {task.id}; fields: {named or 'none'}; comments: {task.comments}"
    return Reply(views.own(task), text, warnings)
