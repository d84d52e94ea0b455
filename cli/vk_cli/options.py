"""Reading what people type after an option."""

import json
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import typer

from vk_cli.output import AsJson
from vk_schemas import Refusal
from vk_schemas.values import Json

F = TypeVar("F", bound=Callable[..., None])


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
