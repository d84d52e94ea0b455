"""vk profiles."""

import shlex
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import anchored, default_command
from vk_cli.output import AsJson, print_json, show

app = typer.Typer()

_PROVIDERS = "claude-code, codex-app-server, codex-sdk, codex-cli, acp-stdio, hermes-cli, openclaw or custom."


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
    provider: Annotated[str | None, typer.Option(help=_PROVIDERS)] = None,
    based_on: Annotated[
        str | None, typer.Option("--from", metavar="PROFILE", help="A built-in profile, in place of --provider.")
    ] = None,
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
    profile = call("add_profile", name=name, provider=provider, basedOn=based_on, command=anchored(command), **options)
    readiness = f"Use it with `--agent {name}`." if profile["ready"] else f"It is not ready yet. {profile['reason']}"
    show(profile, f"Added {name}. {readiness}", as_json)


@app.command("show")
def show_(name: str, as_json: AsJson = False) -> None:
    """Show what an agent can do, probing it if need be."""
    manifest = call("get_agent_runtime", agent=name)
    rows = [(item["id"], item["state"], item["source"], item["reason"]) for item in manifest["capabilities"]]
    lines = [f"{name}: version {manifest['providerVersion']}, through {manifest['provider']}"]
    lines += [f"It could not be probed. {problem}" for problem in manifest["probe"]["diagnostics"]]
    show(manifest, "\n".join([*lines, "", table(rows, "CAPABILITY", "STATE", "SOURCE", "")]), as_json)


@app.command()
def export(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: those you added.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print profiles as YAML, or JSON."""
    from vk_cli import profile_files  # YAML is slow to load, and few commands need it

    found = call("export_profiles", names=names)
    document = found[0] if len(names or ()) == 1 else found
    if as_json:
        print_json(document)
    else:
        print(profile_files.as_yaml(document), end="")


@app.command("import")
def import_(
    file: Annotated[str, typer.Argument(help="YAML, or JSON if its name ends with .json. `-` is standard input.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite your profiles of the same names.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add the profiles in a file: all of them, or none."""
    from vk_cli import profile_files

    added = call("import_profiles", profiles=profile_files.read(file), replace=replace)
    rows = [(p["name"], p["provider"], p["sandbox"], shlex.join(p["command"])) for p in added]
    show(added, table(rows, "IMPORTED", "PROVIDER", "SANDBOX", "COMMAND"), as_json)


@app.command("delete", hidden=True)
@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a profile that you added."""
    show(call("remove_profile", name=name), f"Removed {name}.", as_json)
