"""The command line. Each command calls an operation and prints the result."""

from collections.abc import Callable
from typing import Annotated

import typer

from vk_cli.commands import (
    acp,
    approvals,
    config,
    conversations,
    credentials,
    daemon,
    demo,
    doctor,
    plumbing,
    policy,
    profiles,
    results,
    runs,
    setup,
    tool_servers,
    worktrees,
)
from vk_schemas import __version__

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Run agents": (runs.run, demo.demo, runs.start, runs.stop, runs.logs),
    "Review their work": (results.diff, conversations.continue_, conversations.verify, results.sync, results.merge),
    "Guard their tools": (policy.launch_preview,),
    "Connect and configure": (setup.setup, doctor.doctor, plumbing.mcp, plumbing.call),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(command.__name__.strip("_").replace("_", "-"), rich_help_panel=panel)(command)
for name, (command, about) in conversations.LIFECYCLE.items():
    app.command(name, help=about, rich_help_panel="Control their conversations")(command)
_GROUPS = {
    "Review their work": {"approvals": approvals},
    "Guard their tools": {"tool-servers": tool_servers, "credentials": credentials, "policy": policy},
    "Connect and configure": {
        "acp": acp,
        "profiles": profiles,
        "worktrees": worktrees,
        "config": config,
        "daemon": daemon,
    },
}
for panel, groups in _GROUPS.items():
    for name, group in groups.items():
        app.add_typer(group.app, name=name, rich_help_panel=panel)
app.add_typer(tool_servers.app, name="tools", hidden=True)


@app.callback(invoke_without_command=True)
def _main(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Hand work to coding agents and stay in control. Try `vk demo`."""
    if version:
        print(__version__)
        raise typer.Exit
