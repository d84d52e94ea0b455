"""vk mcp and vk call."""

import json
import sys
from typing import Annotated

import typer

from vk_cli import client
from vk_cli.output import print_json, say, table
from vk_cli.relay import relay
from vk_schemas import Refusal
from vk_schemas.limits import MESSAGE_BYTES


def mcp(
    toolsets: Annotated[str, typer.Option(metavar="A,B|all", help="core, board or runs. Default: core,board.")] = "",
) -> None:
    """Serve MCP on standard input and output, for an assistant."""
    relay(toolsets)


def call(
    operation: Annotated[str | None, typer.Argument(metavar="OPERATION")] = None,
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="An object. `-` reads it from standard input.")
    ] = "{}",
    list_all: Annotated[bool, typer.Option("--list", help="List the operations.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON. Results always are.")] = False,
) -> None:
    """Call any operation as the operator, and print its result as JSON."""
    if operation is None or list_all:
        found = client.call("list_operations")
        rows = [(o["name"], ", ".join(o["inputSchema"]["properties"])) for o in found]
        return print_json(found) if as_json else say(table(rows, "OPERATION", "ARGUMENTS"))
    text = sys.stdin.buffer.read(MESSAGE_BYTES + 1) if arguments == "-" else arguments
    if len(text) > MESSAGE_BYTES:
        raise Refusal(f"The arguments are over {MESSAGE_BYTES} bytes. Send less.")
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"""The arguments are not JSON: {error}. Write them like '{{"id": "abc123"}}'.""") from None
    return print_json(client.call_with(operation, given))
