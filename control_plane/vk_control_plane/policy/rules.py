"""The operator's guard rules, and those of the built-in roles."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from vk_control_plane.store import documents, tables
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
