"""The `vk` entry point."""

import os
import sys

from vk_schemas import Refusal


def main() -> None:
    for name in ("VK_API_URL", "VK_DATABASE_URL"):
        if os.environ.get(name):
            print(f"Note: {name} is ignored. This version of Veritas uses only the local board.", file=sys.stderr)
    try:
        # Typer takes 100 ms to start, so the plain forms of the commands that programs run go without it.
        match sys.argv[1:]:
            case ["mcp", *toolsets] if not toolsets or toolsets[:-1] == ["--toolsets"]:
                from vk_cli.mcp_relay import relay

                relay(*toolsets[1:])
            case ["acp", "serve", "--stdio", *words] if len(words) % 2 == 0 and {*words[::2]} <= {"--task", "--agent"}:
                from vk_cli import acp_relay

                acp_relay.relay(**{name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)})
            case ["call", *words] if len(words) in (1, 2) and not any(word.startswith("--") for word in words):
                from vk_cli.client import print_call

                print_call(*words)
            case ["show", task, *flags] if not task.startswith("-") and flags in ([], ["--json"]):
                from vk_cli.card import print_task

                print_task(task, bool(flags))
            case words:
                from vk_cli.commands import build

                build(*words[:1])(prog_name="vk")
    except Refusal as refusal:
        from vk_schemas.text import visible

        sys.exit(f"Error: {visible(str(refusal))}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)  # as in `vk ... | head`; there is nowhere left to flush to
