"""vk mcp and vk call."""

from typing import Annotated

import typer

from vk_cli import client
from vk_cli.layout import table
from vk_cli.mcp_relay import relay
from vk_cli.output import show


def mcp(
    toolsets: Annotated[
        str,
        typer.Option(
            metavar="A,B|all", help="`default` is core, board and tools. Also planning, team, reports and runs."
        ),
    ] = "",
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
    if operation is not None and not list_all:
        client.print_call(operation, arguments)
        return
    found = client.call("list_operations")
    rows = [(o["name"], ", ".join(o["inputSchema"]["properties"])) for o in found]
    show(found, table(rows, "OPERATION", "ARGUMENTS"), as_json)
