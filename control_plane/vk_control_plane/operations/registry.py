"""Every operation, and the one place where they are authorised, validated and audited."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, TypeVar

import anyio

from vk_control_plane.operations.arguments import Arguments, flat_schema, names, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.store import journal
from vk_schemas import Refusal
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json

log = logging.getLogger(__name__)

# read        changes nothing
# ask         waits for a person or a server, then makes one guarded change
# relay       passes a call on to a tool server, at most once
# idempotent  a second call does nothing more than the first
# write       anything else
# remove      a write that takes something away
Effect = Literal["read", "ask", "relay", "idempotent", "write", "remove"]


@dataclass
class Reply:
    data: Any
    text: str | None = None  # what an assistant is shown in place of the data
    notes: list[str] = field(default_factory=list)
    failed: bool = False  # the data describes a failure


Handler = Callable[[Call, Any], Awaitable[Reply]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Operation:
    name: str
    description: str
    arguments: type[Arguments]
    role: Role
    toolset: str
    effect: Effect
    handler: Handler

    @property
    def repeatable(self) -> bool:
        """A client that lost the answer may send the call again."""
        return self.effect in ("read", "ask", "relay", "idempotent")

    def describe(self) -> Json:
        about = {"name": self.name, "description": self.description, "toolset": self.toolset, "effect": self.effect}
        return {**about, "role": self.role.name.lower(), "inputSchema": flat_schema(self.arguments)}


class NeedsInput(Exception):
    """Raised by a surface's `ask_person`, for the same surface to catch."""


OPERATIONS: dict[str, Operation] = {}


def operation(toolset: str, role: Role, effect: Effect) -> Callable[[H], H]:
    """Register a function under its own name. Its docstring is its description."""

    def register(handler: H) -> H:
        description = " ".join((inspect.getdoc(handler) or "").split())
        arguments = handler.__annotations__["args"]
        OPERATIONS[handler.__name__] = Operation(
            handler.__name__, description, arguments, role, toolset, effect, handler
        )
        return handler

    return register


async def invoke(call: Call, name: str, given: object) -> Reply:
    """Raises `Refusal`, whatever went wrong."""
    if not (found := OPERATIONS.get(name)):
        close = get_close_matches(name[:100], OPERATIONS, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`vk call --list` shows them all."
        raise Refusal(f"Unknown operation: {one_line(clip(name, 100))}. {hint}")
    try:
        await require(call, found.role, name)
        args = parse(found.arguments, name, given)
        if call.caller.task_id not in (None, getattr(args, "id", None)):
            await require(call, Role.AGENT, f"{name} on any task but {call.caller.task_id}")
        # A change that has begun is finished, even if its client has gone or the daemon is being replaced.
        with anyio.CancelScope(shield=found.effect not in ("read", "ask", "relay")):
            reply = await found.handler(call, args)
    except (Refusal, NeedsInput):
        raise
    except Exception as error:
        log.exception("operation failed", extra={"operation": name})
        raise Refusal(f"{name} failed unexpectedly ({type(error).__name__}). See {call.plane.home.log}.") from error
    if ignored := args.model_extra:
        unknown = one_line(clip(", ".join(ignored), 200))
        reply.notes.append(f"Ignored unknown arguments: {unknown}. {name} takes {', '.join(names(found.arguments))}.")
    return reply


async def require(call: Call, role: Role, what: str) -> None:
    """Refuse, on the record, unless the caller has this role."""
    if call.caller.role < role:
        await call.write(lambda tx: journal.record(tx, "operation.denied", {"operation": what}, call.caller.task_id))
        raise Refusal(f"The role `{call.caller.actor}` may not use {what}. Ask the person to do it with `vk`.")


@operation("admin", Role.OPERATOR, "read")
async def list_operations(call: Call, args: Arguments) -> Reply:
    """List every operation, with its arguments."""
    return Reply([found.describe() for found in sorted(OPERATIONS.values(), key=lambda found: found.name)])
