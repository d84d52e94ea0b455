"""The `vk` entry point."""

import sys

from vk_schemas import Refusal


def main() -> None:
    try:
        match sys.argv[1:]:  # an assistant waits for `vk mcp` at every start, so it does not load Typer
            case ["mcp"]:
                _relay("")
            case ["mcp", "--toolsets", toolsets]:
                _relay(toolsets)
            case _:
                from vk_cli.commands import app

                app(prog_name="vk")
    except Refusal as refusal:
        from vk_schemas.text import visible

        sys.exit(f"Error: {visible(str(refusal))}")


def _relay(toolsets: str) -> None:
    from vk_cli.relay import relay

    relay(toolsets)
