"""Checks values against other people's JSON Schemas."""

from typing import TYPE_CHECKING

from vk_schemas.text import clip
from vk_schemas.values import Json

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_EXPLAINED_DEPTH = 5


def validator(schema: Json) -> "Validator":
    """Raises `ValueError` for a broken schema. It fetches no `$ref`, and no pattern can make it run for ever."""
    import jsonschema_rs

    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)


def mismatch(checker: "Validator", value: object) -> str | None:
    try:
        if checker.is_valid(value):
            return None
        if not _is_simple(value):
            return "they are too deeply nested to say where"
        error = next(checker.iter_errors(value))
    except ValueError as unreadable:
        return str(unreadable)
    where = ".".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 400 else f"{error.message[:100]}…{error.message[-200:]}"
    return f"`{clip(where, 100)}`: {message}" if where else message


def _is_simple(value: object) -> bool:
    """Under a recursive schema, explaining a mismatch takes time exponential in the value's depth."""
    level = [value]
    for _ in range(_EXPLAINED_DEPTH):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        level = [inner for items in nested for inner in items]
    return not any(isinstance(item, dict | list) for item in level)
