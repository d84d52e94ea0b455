"""The operator's guard rules, and those of the built-in roles."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from vk_control_plane.operations.arguments import Arguments, Document, Name, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.store import documents, journal, tables
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.tools import Rule

ROLES = tomllib.loads(Path(__file__).with_name("roles.toml").read_text())


def every(tx: Tx) -> list[Rule]:
    built_in = [
        {**rule, "id": f"role:{role}:{number}", "role": role, "reason": f"The role {role} may not do this."}
        for role, rules in ROLES.items()
        for number, rule in enumerate(rules, 1)
    ]
    return [Rule.model_validate(rule) for rule in (*documents.every(tx, tables.rules), *built_in)]


def require_role(tx: Tx, role: str) -> None:
    """A misspelt role would have no rules, and so restrict nothing."""
    if role not in ROLES and not any(rule.role and fnmatchcase(role, rule.role) for rule in every(tx)):
        raise Refusal(
            f"Unknown role `{one_line(role)}`. Choose one of {', '.join(ROLES)}, or add it: `vk policy add --role`."
        )


@operation("admin", Role.OPERATOR, "read")
async def list_rules(call: Call, args: Arguments) -> Reply:
    """List the guard rules."""
    return Reply([rule.as_json() for rule in await call.read(every)])


class AddRule(Arguments):
    rule: Document


@operation("admin", Role.OPERATOR, "idempotent")
async def add_rule(call: Call, args: AddRule) -> Reply:
    """Add a guard rule, replacing any of the same id. It applies to runs that start from now on."""
    rule = parse(Rule, "the rule", args.rule).as_json()
    if ":" in rule["id"]:
        raise Refusal("Ids with a colon are kept for built-in rules. Choose another.")

    def write(tx: Tx) -> None:
        documents.put(tx, tables.rules, rule["id"], rule)
        journal.record(tx, "rule.added", rule)

    await call.write(write)
    return Reply(rule)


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
