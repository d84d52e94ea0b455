"""vk create, update, archive, delete, backlog and unarchive."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.commands.browsing import task_table
from vk_cli.options import Policy, Project, Sprint, Status, Type, pairs, text_or_input, words_in
from vk_cli.output import AsJson, TaskIds, plural, print_json, say, show
from vk_schemas import Refusal
from vk_schemas.text import one_line

Description = Annotated[str | None, typer.Option("--description", "-d", help="`-` reads it from standard input.")]
Priority = Annotated[str | None, typer.Option(help="low, medium or high.")]
Repo = Annotated[str | None, typer.Option(help="The checkout to work in. Default: the one that you are in.")]
Base = Annotated[str | None, typer.Option(help="The branch to start from.")]
Verify = Annotated[list[str] | None, typer.Option(help="A shell line that must pass after a run. Repeatable.")]
DependsOn = Annotated[str | None, typer.Option(metavar="ID,ID", help="The tasks that must be done first.")]
_PLANNING = "Planning (an empty value clears one)"


def _planning(help: str, metavar: str | None = None) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_PLANNING)


def create(
    title: str,
    description: Description = None,
    type_: Type = None,
    priority: Priority = None,
    project: Project = None,
    sprint: Sprint = None,
    status: Status = None,
    commit_policy: Policy = None,
    repo: Repo = None,
    base: Base = None,
    verify: Verify = None,
    depends_on: DependsOn = None,
    as_json: AsJson = False,
) -> None:
    """File a task."""
    task = call(
        "create_task",
        title=title,
        description=text_or_input(description),
        type=type_,
        priority=priority,
        project=project,
        sprint=sprint,
        status=status,
        commitPolicy=commit_policy,
        repo=repo,
        baseBranch=base,
        verify=verify,
        dependsOn=words_in(depends_on),
    )
    show(task, f"Task created: {task['id']}\n{one_line(task['title'])}", as_json)


def update(
    task_ids: TaskIds,
    title: Annotated[str | None, typer.Option()] = None,
    description: Description = None,
    status: Status = None,
    type_: Type = None,
    priority: Annotated[str | None, typer.Option(help="low, medium, high or critical.")] = None,
    project: Project = None,
    sprint: Sprint = None,
    commit_policy: Policy = None,
    repo: Repo = None,
    base: Base = None,
    verify: Verify = None,
    revision: Annotated[int | None, typer.Option(help="Refuse if the task is no longer at this revision.")] = None,
    depends_on: Annotated[str | None, _planning("The tasks that must be done first.", "ID,ID")] = None,
    blocks: Annotated[str | None, _planning("The tasks that wait for it.", "ID,ID")] = None,
    agent: Annotated[str | None, _planning("Its assignees.", "A,B")] = None,
    parent: Annotated[str | None, _planning("Its parent task.", "ID")] = None,
    level: Annotated[str | None, _planning("initiative, epic, story, task or subtask.")] = None,
    requirements: Annotated[str | None, _planning("The requirements that it meets.", "A,B")] = None,
    risks: Annotated[str | None, _planning("Its risks, each alone or as RISK=mitigated, gated...", "A,B")] = None,
    gates: Annotated[str | None, _planning("Human gates, which hold it until you clear them.", "A,B")] = None,
    stop_conditions: Annotated[str | None, _planning("What keeps it out of the ready queue.", "A,B")] = None,
    scores: Annotated[str | None, _planning("Four review scores, up to 10.", "N,N,N,N")] = None,
    run_mode: Annotated[str | None, _planning("strategy, eng-review, paranoid-review or qa.")] = None,
    auto_complete: Annotated[bool | None, _planning("Make it done when its subtasks are.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change one task or several: all of them, or none."""
    risk_words, marks = words_in(risks), words_in(scores)
    if marks and not all(mark.isdecimal() for mark in marks):
        raise Refusal("--scores takes four whole numbers, such as 10,10,9,10.")
    changed = call(
        "update_tasks",
        ids=task_ids,
        title=title,
        description=text_or_input(description),
        status=status,
        type=type_,
        priority=priority,
        project=project,
        sprint=sprint,
        commitPolicy=commit_policy,
        repo=repo,
        baseBranch=base,
        verify=verify and list(filter(None, verify)),
        revision=revision,
        dependsOn=words_in(depends_on),
        blocks=words_in(blocks),
        agents=words_in(agent),
        parentId=parent,
        workItemLevel=level,
        requirementIds=words_in(requirements),
        riskIds=risk_words and [word.partition("=")[0] for word in risk_words],
        riskDisposition=pairs([word for word in risk_words or [] if "=" in word], "--risks") or None,
        humanGates=words_in(gates),
        stopConditions=words_in(stop_conditions),
        runMode=run_mode,
        reviewScores=[int(mark) for mark in marks] if marks else None,
        autoCompleteOnSubtasks=auto_complete,
    )
    if not as_json:
        say(f"{plural(len(changed), 'task')} updated.\n{task_table(changed)}")
    else:
        print_json(changed if task_ids[1:] else call("get_task", id=changed[0]["id"], archivedToo=True))


def _shelve(task_ids: list[str], shelf: str, done: str, as_json: bool) -> None:
    moved = call("shelve_tasks", ids=task_ids, shelf=shelf)
    show(moved, "\n".join(f"Task {done}: {task_id}" for task_id in moved["taskIds"]), as_json)


def archive(task_ids: TaskIds, as_json: AsJson = False) -> None:
    """Take tasks off the board. `vk list --in archived` shows them."""
    _shelve(task_ids, "archived", "archived", as_json)


def delete(task_ids: TaskIds, as_json: AsJson = False) -> None:
    """Delete tasks. For 30 days, `vk unarchive` brings them back."""
    _shelve(task_ids, "deleted", "deleted", as_json)


def backlog(task_ids: TaskIds, as_json: AsJson = False) -> None:
    """Put tasks in the backlog, where nothing takes them up. `vk list --in backlog` shows them."""
    _shelve(task_ids, "backlog", "put in the backlog", as_json)


def unarchive(task_ids: TaskIds, as_json: AsJson = False) -> None:
    """Bring archived, deleted or backlog tasks back to the board. Also `vk undelete` and `vk promote`."""
    moved = call("restore_tasks", ids=task_ids)
    show(moved, "\n".join(f"Task restored: {task_id}" for task_id in moved["taskIds"]), as_json)
