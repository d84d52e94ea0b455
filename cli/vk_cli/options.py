"""Reading what people type after an option."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import typer

from vk_cli.output import AsJson
from vk_schemas import Refusal
from vk_schemas.limits import DESCRIPTION_CHARS
from vk_schemas.values import Json

F = TypeVar("F", bound=Callable[..., None])

Policy = Annotated[str | None, typer.Option(help="allowed (the default), required or forbidden.")]
Status = Annotated[str | None, typer.Option("--status", "-s", help="todo, in-progress, blocked, done or your own.")]
Type = Annotated[str | None, typer.Option("--type", "-t", help="code, research, content, automation or your own.")]
Project = Annotated[str | None, typer.Option("--project", "-p", help="A project's label or id.")]
Sprint = Annotated[str | None, typer.Option("--sprint", "-S", help="A sprint's label or id.")]
Limit = Annotated[int | None, typer.Option("--limit", "-n", min=1, help="At most so many.")]


def words_in(given: str | None) -> list[str] | None:
    return None if given is None else [word.strip() for word in given.split(",") if word.strip()]


def text_or_input(given: str | None, most: int = DESCRIPTION_CHARS) -> str | None:
    """`-` stands for standard input, of which enough is read for the operation to refuse what is too long."""
    if given != "-":
        return given
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            text = file.read(most + 1)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Refusal("What is on standard input is not UTF-8 text. Save it as UTF-8.")
    return text


def pairs(given: Sequence[str] | None, option: str) -> dict[str, str]:
    split = [pair.partition("=") for pair in given or []]
    if not all(name and sign for name, sign, _ in split):
        raise Refusal(f"{option} takes a name and a value, joined by `=`.")
    if len(found := {name: value for name, _, value in split}) < len(split):
        raise Refusal(f"{option} was given twice for one name.")
    return found


def json_object(text: str, what: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{what} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Refusal(f"{what} must be a JSON object.")
    return value


def anchored(command: Sequence[str] | None, *, directories: bool = False) -> list[str]:
    """The command will start somewhere else, where a relative path would name another file, or nothing."""

    def is_path(index: int, word: str) -> bool:
        exists = os.path.exists(word) if directories else os.path.isfile(word)
        return os.sep in word if index == 0 else exists and (os.sep in word or "." in word)

    return [os.path.abspath(word) if is_path(index, word) else word for index, word in enumerate(command or [])]


def default_command(group: typer.Typer, about: str) -> Callable[[F], F]:
    """Makes a function the group's `list`, and what it does when given no command."""

    def register(list_: F) -> F:
        @group.callback(invoke_without_command=True, help=about)
        def default(context: typer.Context, as_json: AsJson = False) -> None:
            if context.invoked_subcommand is None:
                list_(as_json=as_json)
            elif as_json:
                raise Refusal(f"Put --json after `{context.invoked_subcommand}`.")

        return group.command("list")(list_)

    return register
