"""vk policy and vk launch-preview."""

from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import default_command, json_object, pairs
from vk_cli.output import AsJson, show
from vk_schemas import Refusal
from vk_schemas.values import Json, present

app = typer.Typer()

Agent = Annotated[str | None, typer.Option("--agent", "-a", help="A profile. Default: the first that is ready.")]
Tool = Annotated[str | None, typer.Option(metavar="GLOB")]

_TOOLS = "SERVER/TOOL, or what an agent does itself: shell, edit, read or network."


def _conditions(rule: Json) -> str:
    scopes = [f"{name}={rule[name]}" for name in ("agent", "project", "role") if name in rule]
    marked = {True: ["read-only tools"], False: ["tools not marked read-only"]}.get(rule.get("readOnly", ""), [])
    return ", ".join([*scopes, *marked, *(f"argument {name}={glob}" for name, glob in rule["arguments"].items())])


@default_command(app, "Set the rules that allow, deny or ask about what agents do.")
def list_(as_json: AsJson = False) -> None:
    """List the rules."""
    found = call("list_rules")
    rows = [(rule["id"], rule["decision"], rule["tool"], _conditions(rule)) for rule in found]
    show(found, table(rows, "RULE", "DECISION", "TOOL", "WHEN"), as_json)


@app.command(help=f"Add a rule, for runs that start from now on. A tool is {_TOOLS}")
def add(
    name: str,
    allow: Tool = None,
    approve: Tool = None,
    deny: Tool = None,
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=GLOB", help="Only with this argument.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="GLOB", help="Only for these profiles.")] = None,
    project: Annotated[str | None, typer.Option(metavar="GLOB", help="Only for tasks in these projects.")] = None,
    role: Annotated[str | None, typer.Option(metavar="GLOB", help="Only for profiles with this role.")] = None,
    reason: Annotated[str | None, typer.Option(help="Shown to the agent or the reviewer.")] = None,
    as_json: AsJson = False,
) -> None:
    if len(given := present(allow=allow, approval=approve, deny=deny)) != 1:
        raise Refusal(f"Give one of --allow, --approve and --deny, with a tool: {_TOOLS}")
    [(decision, tool)] = given.items()
    scopes = present(agent=agent, project=project, role=role, reason=reason)
    rule = {"id": name, "decision": decision, "tool": tool, "arguments": pairs(arg, "--arg"), **scopes}
    show(call("add_rule", rule=rule), f"Added {name}. It applies to runs that start from now on.", as_json)


@app.command("delete", hidden=True)
@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a rule that you added."""
    show(call("remove_rule", ruleId=name), f"Removed {name}.", as_json)


@app.command()
def explain(
    tool: Annotated[str, typer.Argument(help=_TOOLS)],
    arguments: Annotated[str, typer.Option(metavar="JSON", help="The call's arguments.")] = "{}",
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=TEXT", help="One argument. Repeatable.")] = None,
    agent: Annotated[str | None, typer.Option("--agent", "-a", help="The profile that would call it.")] = None,
    project: Annotated[str | None, typer.Option(help="The task's project.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say which rule decides a call."""
    given = json_object(arguments, "--arguments") | pairs(arg, "--arg")
    verdict = call("explain_policy", tool=tool, arguments=given, agent=agent, project=project)
    others = [f"Also applies: {rule['id']} ({rule['decision']})" for rule in verdict["overruled"]]
    lines = [f"{verdict['decision']}: {verdict['reason']}", f"Rule: {verdict.get('rule', 'none; this is the default')}"]
    show(verdict, "\n".join(lines + others), as_json)


def launch_preview(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: a new task, here.")] = None,
    agent: Agent = None,
    as_json: AsJson = False,
) -> None:
    """Show a launch without making it: the agent, its sandbox, its credentials and its tools."""
    preview = call("preview_launch", id=task_id, agent=agent)
    show(preview, "\n".join(_described(preview)), as_json)
    if preview["blockers"]:
        raise Refusal("The launch would be refused.\n" + "\n".join(preview["blockers"]))


def _described(preview: Json) -> list[str]:
    plan, entries = preview["credentialPlan"], preview["catalog"]["entries"]
    facts = {
        "Agent": f"{preview['agent']} ({preview['provider']}): {' '.join(preview['command'])}",
        "Role": preview.get("role"),
        "From": f"{preview['baseBranch']} in {preview['repo']}",
        "Sandbox": preview["sandbox"] + (f", by {preview['sandboxBackend']}" if "sandboxBackend" in preview else ""),
        "The agent's own login": ", ".join([*plan["providerLogin"]["variables"], *plan["providerLogin"]["files"]]),
        "Passed to the agent": ", ".join(plan["passthrough"]),
        "Kept from the agent": ", ".join(credential["id"] for credential in plan["taskCredentials"]),
        "Rules": ", ".join(rule["id"] for rule in preview["catalog"]["rules"]),
    }
    lines = [f"{name}: {fact}" for name, fact in facts.items() if fact]
    lines += [f"Degraded: {e['error']}" for e in entries if "error" in e and e["requirement"] == "optional"]
    rows = [(tool["qualifiedName"], tool["decision"], tool["reason"]) for entry in entries for tool in entry["tools"]]
    return [*lines, "", table(rows, "TOOL", "DECISION", "WHY")] if rows else lines
