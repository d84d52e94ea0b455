"""A question for a person is an approval whose decision carries an answer. Pure."""

import json
from contextlib import suppress

from vk_schemas import Refusal
from vk_schemas.runner import Action, Permission
from vk_schemas.text import one_line
from vk_schemas.validation import mismatch, validator
from vk_schemas.values import Json, fingerprint

FREE_TEXT: Json = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


def asking(asker: str, message: str, schema: object) -> Permission:
    """Raises `ValueError` unless `schema` is a form: an object, with a schema for each field."""
    if not isinstance(schema, dict):
        raise ValueError("a form is an object")
    validator(schema)
    if not all(isinstance(field, dict) for field in schema.get("properties", {}).values()):
        raise ValueError("each field needs a schema")
    action = Action(kind="question", tool=asker, summary=message, paths=[], input={"properties": {}, **schema})
    return Permission(action=action, actionHash=fingerprint(action), subjectHash=fingerprint(action))


def fields(schema: Json) -> list[str]:
    """A line for each, for the person."""
    lines = []
    for name, field in schema["properties"].items():
        kind = " / ".join(map(str, _choices(field))) or str(field.get("type", "text"))
        kind = f"a list, with commas, of {kind}" if field.get("type") == "array" and _choices(field) else kind
        kind += "".join(f", {word} {field[word]}" for word in ("minimum", "maximum", "default") if word in field)
        about = field.get("description") or field.get("title")
        optional = "" if name in schema.get("required", []) else ", optional"
        lines.append(one_line(f"{name} ({kind}{optional})" + (f": {about}" if about else "")))
    return lines


def _choices(field: object) -> list[object]:
    match field:
        case {"enum": list(values)}:
            return values
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            return [option["const"] for option in options if isinstance(option, dict) and "const" in option]
        case {"items": items}:
            return _choices(items)
    return []


def checked(schema: Json, given: Json | None, note: str | None) -> Json:
    """The answer, from fields that may have been typed as text, or from a note if only one field is needed."""
    known = schema["properties"]
    needed = schema.get("required") or list(known)
    if given is None:
        given = {needed[0]: note} if note and len(needed) == 1 else {}
    answer = {name: _typed(value, known.get(name, {})) for name, value in given.items()}
    unknown = answer.keys() - known.keys()
    if why := f"it has no field `{min(unknown)}`" if unknown else mismatch(validator(schema), answer):
        how = "Answer with `vk approvals answer ID FIELD=VALUE...`"
        raise Refusal(f"That does not answer the question: {one_line(why)}. {how}: {'; '.join(fields(schema))}.")
    return answer


def _typed(value: object, field: Json) -> object:
    if isinstance(value, str) and field.get("type") == "array" and not value.startswith("["):
        return [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, str) and field.get("type", "string") != "string":
        with suppress(ValueError, RecursionError):
            return json.loads({"yes": "true", "no": "false"}.get(value.lower(), value), parse_constant=str)
    return value
