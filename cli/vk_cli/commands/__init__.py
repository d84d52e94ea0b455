"""The command line. Each command calls an operation and prints the result."""

from typing import Annotated

import typer

from vk_cli.commands import approvals, config, daemon, demo, plumbing, profiles, results, runs, setup, worktrees
from vk_schemas import __version__

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)

_PANELS = {
    "Run agents": (runs.run, demo.demo, runs.start, runs.stop, runs.logs),
    "Review their work": (results.diff, results.merge),
    "Connect and configure": (setup.setup, plumbing.mcp, plumbing.call),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(approvals.app, name="approvals", rich_help_panel="Review their work")
for name, group in {
    "profiles": profiles.app,
    "worktrees": worktrees.app,
    "config": config.app,
    "daemon": daemon.app,
}.items():
    app.add_typer(group, name=name, rich_help_panel="Connect and configure")


@app.callback(invoke_without_command=True)
def _main(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Hand work to coding agents and stay in control. Try `vk demo`."""
    if version:
        print(__version__)
        raise typer.Exit
