"""Printing for people and for scripts. Other people's text never reaches a terminal as control characters."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from vk_schemas.text import one_line, visible

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TaskId = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or its last six characters.")]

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


def table(rows: Sequence[Sequence[object]], *headings: str) -> str:
    cells = [headings, *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_patch(patch: str) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch.encode())  # exactly, for `git apply`
        sys.stdout.flush()
        return
    for line in patch.removesuffix("\n").split("\n") if patch else []:
        say(line, fg=_DIFF_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
