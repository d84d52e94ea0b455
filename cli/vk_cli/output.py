"""Printing for people and for scripts. Other people's text never reaches a terminal as control characters."""

import json
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from vk_cli.client import call
from vk_schemas import Refusal
from vk_schemas.text import one_line, visible

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _task_ids(incomplete: str) -> list[tuple[str, str]]:
    """For the shell's completion."""
    with suppress(Refusal):
        tasks = call("find_tasks", limit=200, idStart=incomplete)["tasks"]
        forms = [(form, one_line(task["title"])) for task in tasks for form in (task["id"][-6:], task["id"])]
        return [form for form in (forms if incomplete else forms[::2]) if form[0].startswith(incomplete)]
    return []


_ID = "A task's id, or its last six characters."
TaskId = Annotated[str, typer.Argument(metavar="ID", help=_ID, autocompletion=_task_ids)]
TaskIds = Annotated[list[str], typer.Argument(metavar="ID...", help=_ID, autocompletion=_task_ids)]

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def say(text: str = "", *, end: str = "\n", err: bool = False, **style: Any) -> None:
    typer.secho(visible(text.replace("\r\n", "\n")) + end, nl=False, err=err, **style)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2), flush=True)


def show(data: object, text: str, as_json: bool) -> None:
    if as_json:
        print_json(data)
    else:
        say(text)


def print_patch(patch: str) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch.encode())  # exactly, for `git apply`
        sys.stdout.flush()
        return
    for line in patch.removesuffix("\n").split("\n") if patch else []:
        say(line, fg=_DIFF_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
