"""Tools as a server lists them, made fit to offer. Pure."""

import json
from collections.abc import Sequence

from vk_schemas import limits
from vk_schemas.text import clip, one_line
from vk_schemas.validation import validator
from vk_schemas.values import Json, compact, digest, present, seal

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


def usable(listed: Sequence[object], worktree: str) -> tuple[list[Json], list[Json]]:
    """The tools that can be offered, and those skipped with the reason.

    A server may name its directory in a description, which must not count as a change in every run.
    """
    tools: dict[str, Json] = {}
    skipped = []
    for item in json.loads(compact(listed).replace(compact(worktree)[1:-1], "{worktree}").encode(errors="replace")):
        name = item.get("name") if isinstance(item, dict) else None
        try:
            if not (isinstance(name, str) and 0 < len(name) <= limits.LABEL_CHARS) or name in tools:
                raise ValueError("its name is missing, too long or repeated")
            tools[name] = _tool(item)
        except ValueError as why:
            skipped.append({"name": clip(one_line(str(name)), 100), "reason": clip(str(why).partition("\n")[0], 300)})
    return list(tools.values()), skipped


def _tool(item: Json) -> Json:
    if len(compact(item)) > limits.TOOL_BYTES:
        raise ValueError(f"its definition is over {limits.TOOL_BYTES} bytes")
    match item:
        case {"execution": {"taskSupport": "required"}}:
            raise ValueError("it runs only as an MCP task, which Veritas does not offer")
    schema = _object_schema(item.get("inputSchema") or {})
    try:
        output = _object_schema(item["outputSchema"]) if item["outputSchema"]["type"] == "object" else None
    except (LookupError, TypeError, ValueError):
        output = None
    given = item["annotations"] if isinstance(item.get("annotations"), dict) else {}
    hints = {name: given[name] for name in _HINTS if isinstance(given.get(name), bool)}
    texts = {name: item[name] for name in ("name", "title", "description") if isinstance(item.get(name), str)}
    return seal(
        present(
            **texts,
            inputSchema=schema,
            outputSchema=output,
            annotations=hints or None,
            inputSchemaDigest=digest(schema),
            externalAction="read" if hints.get("readOnlyHint") else "mutate",
        )
    )


def _object_schema(schema: object) -> Json:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError("its schema does not describe an object")
    try:
        validator(schema)
    except ValueError as error:
        raise ValueError(f"its schema is broken: {error}") from None
    return schema if "type" in schema else {"type": "object", **schema}
