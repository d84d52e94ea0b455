"""Tool servers and their decisions, for a person to read."""

import shlex

from vk_cli.layout import table
from vk_cli.output import print_json, show
from vk_schemas import Refusal
from vk_schemas.values import Json


def troubles(name: str, state: Json) -> list[str]:
    notes = [state["error"]] if "error" in state else []
    if "unaccepted" in state:
        notes.append(f"{name} has new or changed tools. See them with `vk tool-servers discover {name}`.")
    failing = [(run, health) for run, health in state.get("runs", {}).items() if health["failures"]]
    return notes + [f"{name} in {run}: circuit {health['circuit']}. {health['error']}" for run, health in failing]


def report(saved: Json, as_json: bool) -> None:
    name, found = saved["definition"]["id"], saved.get("discovery")
    use = f"Give it to an agent with `vk profiles add NAME --provider P --tool-server {name}`."
    if found and "error" in found:
        if as_json:
            print_json(saved)
        raise Refusal(f"{found['error']}\nIts definition was saved. `vk tool-servers accept {name}` tries again.")
    show(
        saved,
        f"{described(saved['definition'])}\n{decisions(found)}\n\nSaved {name}. {use}"
        if found
        else f"Saved {name}, disabled.",
        as_json,
    )


def described(server: Json) -> str:
    transport = server["transport"]
    line = f"{server['id']}: {transport.get('url') or shlex.join([transport['command'], *transport['args']])}"
    if used := ", ".join(transport["credentialReferences"]):
        afresh = "" if server["keepSession"] else " It starts afresh for each call, unless given --keep-session."
        line += f"\nIt is given {used}.{afresh}"
    return line


def decisions(found: Json) -> str:
    rows = [(tool["name"], tool["decision"], tool["reason"]) for tool in found["tools"]]
    lines = [table(rows, "TOOL", "DECISION", "WHY") if rows else "It has no tools."]
    lines += [f"Skipped {tool['name']}: {tool['reason']}" for tool in found.get("skipped", [])]
    return "\n".join(lines + [f"No tool matches `{glob}`." for glob in found.get("unmatched", [])])
