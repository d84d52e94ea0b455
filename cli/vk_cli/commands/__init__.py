"""The command line. Each command calls an operation and prints the result."""

from collections.abc import Iterator
from importlib import import_module
from typing import Annotated

import typer

from vk_schemas import __version__

# For each panel of the help, the modules that hold its commands. A command or group is the attribute of its name,
# or else the module's `app`.
_PANELS = {
    "Run agents": {"runs": "run start stop logs", "demo": "demo"},
    "Review their work": {"results": "diff sync merge", "conversations": "continue verify", "approvals": "approvals"},
    "Read the board": {
        "browsing": "board list show search graph coverage",
        "reports": "summary memory activity changes",
    },
    "Change tasks": {
        "tasks": "create update archive delete backlog unarchive",
        "parts": "subtask step deliverable attachment ceremony",
    },
    "Work on a task yourself": {"workday": "claim release begin done block unblock time agent"},
    "Talk and remember": {
        "talk": "comment note observe checkpoint chat broadcast",
        "notifications": "notify notify:pending notify:check notify:list",
    },
    "Organise the board": {"lists": "project sprint column type", "templates": "template"},
    "Carry out automation": {
        "automation": "automation:pending automation:running automation:start automation:complete"
    },
    "Control agents' conversations": {
        "conversations": "agent:resume agent:follow-up agent:fork agent:steer agent:interrupt agent:compact "
        "agent:archive agent:close agents:status agents:pending agents:complete"
    },
    "Guard their tools": {
        "tool_servers": "tool-servers",
        "credentials": "credentials",
        "policy": "policy launch-preview",
    },
    "Move and keep your data": {"transfer": "import export backup restore"},
    "Connect and configure": {
        "setup": "setup",
        "doctor": "doctor",
        "plumbing": "mcp call",
        **{name: name for name in ("acp", "profiles", "worktrees", "config", "daemon")},
    },
}
_ALIASES = {
    "ls": "list",
    "undelete": "unarchive",
    "promote": "unarchive",
    "tools": "tool-servers",
    **{f"a{verb[0]}": f"automation:{verb}" for verb in ("pending", "running", "start", "complete")},
}


def _commands() -> Iterator[tuple[str, str, str, str | None]]:
    """Each one's name, real name, module and panel. An alias has no panel."""
    for panel, modules in _PANELS.items():
        for module, names in modules.items():
            for name in names.split():
                yield name, name, module, panel
                yield from ((alias, name, module, None) for alias, real in _ALIASES.items() if real == name)


def _main(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Hand work to coding agents and stay in control. Try `vk demo`."""
    if version:
        print(__version__)
        raise typer.Exit


def build(wanted: str = "") -> typer.Typer:
    """With only the wanted command, if there is one of that name: building them all takes longer than running it."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback(invoke_without_command=True)(_main)
    for name, real, source, panel in [entry for entry in _commands() if entry[0] == wanted] or _commands():
        defined, attribute = vars(import_module(f"{__name__}.{source}")), real.replace("-", "_").replace(":", "_")
        command = defined.get(f"{attribute}_") or defined.get(attribute) or defined["app"]
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel, hidden=not panel)
        else:
            app.command(name, rich_help_panel=panel, hidden=not panel)(command)
    return app
