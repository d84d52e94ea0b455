"""vk config."""

import json
from contextlib import suppress
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.output import AsJson, show

app = typer.Typer(help="Read and change settings.", no_args_is_help=True)


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


@app.command()
def get(
    key: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None, as_json: AsJson = False
) -> None:
    """Print a setting."""
    values = call("get_config", key=key)
    if key is None:
        show(values, table([(name, _shown(value)) for name, value in values.items()], "KEY", "VALUE"), as_json)
    else:
        show(values[key], _shown(values[key]), as_json)


@app.command("set")
def set_(key: str, value: Annotated[str, typer.Argument(help="A word, or JSON.")], as_json: AsJson = False) -> None:
    """Change a setting."""
    given: object = value
    with suppress(ValueError):
        given = json.loads(value)
    show(call("set_config", values={key: given}), f"{key} is {_shown(given)}.", as_json)
