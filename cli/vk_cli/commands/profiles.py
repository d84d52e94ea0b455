"""vk profiles."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.options import anchored, default_command
from vk_cli.output import AsJson, show, table

app = typer.Typer()


@default_command(app, "List and define the agents that can be started.")
def list_(as_json: AsJson = False) -> None:
    """List profiles, whether each is ready, and if not why."""
    found = call("list_agents")
    rows = [
        (p["name"], p["provider"], p["sandbox"], "yes" if p["ready"] else "no", p.get("program", "")) for p in found
    ]
    reasons = [f"\n{p['name']}: {p['reason']}" for p in found if not p["ready"]]
    show(found, "\n".join([table(rows, "NAME", "PROVIDER", "SANDBOX", "READY", "PROGRAM"), *reasons]), as_json)


@app.command()
def add(
    name: str,
    provider: Annotated[str, typer.Option(help="claude-code, codex-app-server or acp-stdio.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="How to start it.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="VAR", help="Pass this variable on. Repeatable.")] = None,
    tool_server: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Give it these tools. Repeatable.")
    ] = None,
    role: Annotated[str | None, typer.Option(help="planner, reviewer, tester, or one from `vk policy add`.")] = None,
    model: Annotated[str | None, typer.Option(help="Default: the agent's own choice.")] = None,
    sandbox: Annotated[str, typer.Option(help="`workspace`, or `none` to run it unconfined.")] = "workspace",
    as_json: AsJson = False,
) -> None:
    """Define an agent, replacing any profile of the same name."""
    options = {"env": env, "toolServers": tool_server, "role": role, "model": model, "sandbox": sandbox}
    profile = call("add_profile", name=name, provider=provider, command=anchored(command), **options)
    readiness = f"Use it with `--agent {name}`." if profile["ready"] else f"It is not ready yet. {profile['reason']}"
    show(profile, f"Added {name}. {readiness}", as_json)


@app.command("delete", hidden=True)
@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a profile that you added."""
    show(call("remove_profile", name=name), f"Removed {name}.", as_json)
