"""One MCP client, as handlers see it in `ctx.request`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from mcp.server.context import ServerRequestContext

from vk_control_plane.operations.context import Plane
from vk_control_plane.operations.identity import Caller
from vk_control_plane.operations.registry import OPERATIONS, Operation
from vk_schemas import Refusal
from vk_schemas.text import one_line

DEFAULT_TOOLSETS = ("core", "board", "tools")


@dataclass
class Peer:
    caller: Caller
    tools: Mapping[str, Operation]
    resumed: bool  # it has had another daemon, and may have missed changes between the two
    subscribed: set[str] | None = None  # to these resources, if it ever has to any
    start_soon: Callable[..., object] = field(init=False)  # a task that ends with the connection

    @classmethod
    def offering(cls, caller: Caller, toolsets: Collection[str], resumed: bool) -> "Peer":
        permitted = [operation for operation in OPERATIONS.values() if operation.role <= caller.role]
        known = {"all", *DEFAULT_TOOLSETS, *(operation.toolset for operation in permitted)}
        if unknown := set(toolsets) - known - {"default"}:
            raise Refusal(f"Unknown toolset `{one_line(min(unknown))}`. Choose from {', '.join(sorted(known))}.")
        chosen = (
            known if "all" in toolsets else {*toolsets, *DEFAULT_TOOLSETS * (not toolsets or "default" in toolsets)}
        )
        return cls(caller, {op.name: op for op in permitted if op.toolset in chosen}, resumed)


Context = ServerRequestContext[Plane, Peer]
