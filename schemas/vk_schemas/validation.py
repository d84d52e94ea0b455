"""Checks values against other people's JSON Schemas."""

from typing import TYPE_CHECKING

from vk_schemas.text import clip
from vk_schemas.values import Json

if TYPE_CHECKING:
    from jsonschema_rs import Validator


def validator(schema: Json) -> "Validator":
    """Raises `ValueError` for a broken schema. It fetches no `$ref`, and no pattern can make it run for ever."""
    import jsonschema_rs

    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)


def mismatch(checker: "Validator", value: object) -> str | None:
    try:
        if checker.is_valid(value):
            return None
        error = next(checker.iter_errors(value))
    except ValueError as unreadable:
        return str(unreadable)
    where = ".".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 400 else f"{error.message[:100]}…{error.message[-200:]}"
    return f"`{clip(where, 100)}`: {message}" if where else message
