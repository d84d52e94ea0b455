"""The pieces of ACP's updates. Whatever an agent put in an event, what comes out fits the schema. Pure."""

import re
from collections.abc import Iterable

from vk_schemas.values import Json, present

_KINDS = {"read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"}
_KIND_OF_ACTION = {"shell": "execute", "verify": "execute", "read": "read", "edit": "edit", "network": "fetch"}
_STEP_STATES = ("pending", "in_progress", "completed")
_PRIORITIES = ("medium", "high", "low")
_LINES = range(2**32)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def chunk(speaker: str, words: str) -> Json:
    """`speaker` is user_message, agent_message or agent_thought."""
    return {"sessionUpdate": f"{speaker}_chunk", "content": {"type": "text", "text": words}}


def fenced(words: str, language: str = "") -> str:
    """Editors render Markdown. In here it stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return f"{fence}{language}\n{words.removesuffix(chr(10))}\n{fence}"


def note(words: str) -> Json:
    """Text inside a tool call."""
    return {"type": "content", "content": text(words)}


def kind(action_kind: object, given: object = None) -> str:
    return given if isinstance(given, str) and given in _KINDS else _KIND_OF_ACTION.get(str(action_kind), "other")


def locations(given: object) -> list[Json]:
    return [
        present(path=place["path"], line=line if type(line := place.get("line")) is int and line in _LINES else None)
        for place in _objects(given, "path")
    ]


def diffs(given: object) -> list[Json]:
    return [
        {
            "type": "diff",
            "path": diff["path"],
            "oldText": old if isinstance(old := diff.get("oldText"), str) else None,
            "newText": diff["newText"],
        }
        for diff in _objects(given, "path", "newText")
    ]


def plan(given: object) -> Json:
    entries = [
        {
            "content": step["content"],
            "status": step["status"] if step.get("status") in _STEP_STATES else _STEP_STATES[0],
            "priority": step["priority"] if step.get("priority") in _PRIORITIES else _PRIORITIES[0],
        }
        for step in _objects(given, "content")
    ]
    return {"sessionUpdate": "plan", "entries": entries}


def _objects(given: object, *texts: str) -> Iterable[Json]:
    """Those in a list that have these strings."""
    items = given if isinstance(given, list) else []
    return (item for item in items if isinstance(item, dict) and all(isinstance(item.get(key), str) for key in texts))
