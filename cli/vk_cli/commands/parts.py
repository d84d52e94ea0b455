"""vk subtask, step, deliverable, attachment and ceremony: the lists inside a task."""

import base64
import sys
from pathlib import Path
from typing import Annotated

import typer

from vk_cli import card
from vk_cli.client import call
from vk_cli.output import AsJson, TaskId, say, show
from vk_schemas import Refusal, limits

Item = Annotated[str, typer.Argument(metavar="N", help="Its number in the list, or its id.")]


def _show(task_id: str, field: str, as_json: bool, changed: object = None) -> None:
    task = call("get_task", id=task_id, archivedToo=True)
    show(changed or task.get(field, []), "\n".join(card.entries(task, field)) or "There are none.", as_json)


def _group(field: str, operation: str | None, about: str, flag: str | None = None) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, help=about)

    def change(task_id: str, item: str, as_json: bool, **arguments: object) -> None:
        _show(task_id, field, as_json, call(operation or "", id=task_id, itemId=item, **arguments))

    @group.command("list")
    def list_(task_id: TaskId, as_json: AsJson = False) -> None:
        """List a task's."""
        _show(task_id, field, as_json)

    def remove(task_id: TaskId, item: Item, as_json: AsJson = False) -> None:
        """Remove one."""
        change(task_id, item, as_json, remove=True)

    def done(task_id: TaskId, item: Item, as_json: AsJson = False) -> None:
        """Tick one off."""
        change(task_id, item, as_json, **{str(flag): True})

    def reopen(task_id: TaskId, item: Item, as_json: AsJson = False) -> None:
        """Take its tick away."""
        change(task_id, item, as_json, **{str(flag): False})

    for command in [done, reopen] * bool(flag) + [remove] * bool(operation):
        group.command()(command)
    return group


subtask = _group("subtasks", "set_subtask", "A task's subtasks.", "completed")
step = _group("verificationSteps", "set_verification_step", "A task's checklist of verification steps.", "checked")
deliverable = _group("deliverables", "set_deliverable", "What a task is to produce.")
attachment = _group("attachments", None, "A task's files, which its agent can read.")


@subtask.command("add")
def add_subtask(
    task_id: TaskId,
    title: str,
    criterion: Annotated[list[str] | None, typer.Option(help="An acceptance criterion. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add one."""
    _show(task_id, "subtasks", as_json, call("set_subtask", id=task_id, title=title, acceptanceCriteria=criterion))


@step.command("add")
def add_step(task_id: TaskId, description: str, as_json: AsJson = False) -> None:
    """Add one."""
    _show(task_id, "verificationSteps", as_json, call("set_verification_step", id=task_id, description=description))


Kind = Annotated[str | None, typer.Option("--type", "-t", help="Such as code, documentation, report or data.")]
State = Annotated[str | None, typer.Option("--status", "-s", help="pending, in-progress, complete or rejected.")]
About = Annotated[str | None, typer.Option("--description", "-d")]
Place = Annotated[str | None, typer.Option("--path", help="A file or URL.")]


@deliverable.command("add")
def add_deliverable(
    task_id: TaskId,
    title: str,
    kind: Kind = None,
    status: State = None,
    about: About = None,
    path: Place = None,
    as_json: AsJson = False,
) -> None:
    """Add one."""
    fields = {"title": title, "type": kind, "status": status, "description": about, "path": path}
    _show(task_id, "deliverables", as_json, call("set_deliverable", id=task_id, **fields))


@deliverable.command("update")
def update_deliverable(
    task_id: TaskId,
    item: Item,
    kind: Kind = None,
    status: State = None,
    about: About = None,
    path: Place = None,
    as_json: AsJson = False,
) -> None:
    """Change one."""
    fields = {"itemId": item, "type": kind, "status": status, "description": about, "path": path}
    _show(task_id, "deliverables", as_json, call("set_deliverable", id=task_id, **fields))


Named = Annotated[str, typer.Argument(metavar="NAME", help="Its name, number or id.")]


@attachment.command("add")
def add_attachment(
    task_id: TaskId, file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)], as_json: AsJson = False
) -> None:
    """Attach a file."""
    with file.open("rb") as opened:
        data = base64.b64encode(opened.read(limits.FILE_BYTES + 1)).decode()
    _show(task_id, "attachments", as_json, call("add_attachment", id=task_id, name=file.name, data=data))


@attachment.command("get")
def get_attachment(task_id: TaskId, name: Named, as_json: AsJson = False) -> None:
    """Write a file to standard output."""
    found = call("get_attachment", id=task_id, attachment=name)
    if as_json:
        show(found, "", True)
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(found["text"].encode() if "text" in found else base64.b64decode(found["data"]))
    elif "text" in found:
        say(found["text"])
    else:
        raise Refusal("It is not text. Redirect the output to a file.")


@attachment.command("remove")
def remove_attachment(task_id: TaskId, name: Named, as_json: AsJson = False) -> None:
    """Remove a file for good."""
    _show(task_id, "attachments", as_json, call("remove_attachment", id=task_id, attachment=name))


def ceremony(
    task_id: TaskId,
    kind: Annotated[str, typer.Argument(help="design-review or retrospective.")],
    summary: str,
    participant: Annotated[list[str] | None, typer.Option(help="Repeatable.")] = None,
    action: Annotated[list[str] | None, typer.Option(help="An action item. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record a task's design review or retrospective."""
    held = call("set_ceremony", id=task_id, kind=kind, summary=summary, participants=participant, actionItems=action)
    _show(task_id, "ceremonies", as_json, held)
