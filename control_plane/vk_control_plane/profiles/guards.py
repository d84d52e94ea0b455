"""Listing, adding and removing the guard rules that apply to profiles' runs."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from vk_control_plane.operations.arguments import Arguments, Document, Name, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.policy import matching, rules
from vk_control_plane.profiles import catalog
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import servers
from vk_control_plane.tools.catalog import action
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.tools import Rule
from vk_schemas.values import compact


@operation("admin", Role.OPERATOR, "read")
async def list_rules(call: Call, args: Arguments) -> Reply:
    """List the guard rules."""
    return Reply([rule.as_json() for rule in await call.read(rules.every)])


class AddRule(Arguments):
    rule: Document


@operation("admin", Role.OPERATOR, "idempotent")
async def add_rule(call: Call, args: AddRule) -> Reply:
    """Add a guard rule, replacing any of the same id. It applies to runs that start from now on."""
    rule = parse(Rule, "the rule", args.rule)
    if ":" in rule.id:
        raise Refusal("Ids with a colon are kept for built-in rules. Choose another.")

    def write(tx: Tx) -> list[str]:
        notes = [f"Warning: {doubt} As things stand, the rule does nothing." for doubt in islice(_doubts(tx, rule), 1)]
        if (old := documents.get(tx, tables.rules, rule.id)) not in (None, rule.as_json()):
            notes.append(f"It replaces {compact(old)}")
        documents.put(tx, tables.rules, rule.id, rule.as_json())
        journal.record(tx, "rule.added", rule.as_json())
        return notes

    return Reply(rule.as_json(), notes=list(map(one_line, await call.write(write))))


def _doubts(tx: Tx, rule: Rule) -> Iterator[str]:
    """A misspelt rule looks like a guard, and is none. It is not refused, as what it names may be added later."""
    known = [{name} for kind, name in matching.OWN_ARGUMENTS.items() if matching.names(rule, matching.bare(kind))]
    for stored in servers.every(tx):
        tools = (stored.discovery or {}).get("tools", [])
        named = [tool for tool in tools if matching.names(rule, action(stored.server.id, tool, {}))]
        known += [set(tool["inputSchema"].get("properties", ())) for tool in named]
    if not known:
        yield f"`{rule.tool}` is no known SERVER/TOOL, nor one of {', '.join(matching.OWN_ARGUMENTS)}."
    taken = {name for names in known for name in names}
    for name in rule.arguments:
        if all(known) and name.partition(".")[0] not in taken:
            yield f"What it is about has no argument `{name}`, only {', '.join(sorted(taken)[:20])}."
    if rule.agent and not any(fnmatchcase(profile.name, rule.agent) for profile in catalog.load(tx)):
        yield f"No profile is named like `{rule.agent}`."


class RemoveRule(Arguments):
    rule_id: Name


@operation("admin", Role.OPERATOR, "remove")
async def remove_rule(call: Call, args: RemoveRule) -> Reply:
    """Remove a guard rule that the operator added."""

    def write(tx: Tx) -> None:
        if not documents.remove(tx, tables.rules, args.rule_id):
            raise Refusal(f"No rule `{one_line(args.rule_id)}` was added. `vk policy list` shows them.")
        journal.record(tx, "rule.removed", {"id": args.rule_id})

    await call.write(write)
    return Reply({"id": args.rule_id, "removed": True})
