"""A run's tools, for an assistant or the operator."""

from pydantic import Field

from vk_control_plane.gateway import hosting
from vk_control_plane.gateway.own_tools import NamedCall, call_by_name
from vk_control_plane.operations.arguments import Arguments, Name, Seconds
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.runs import attempts


class OnRun(Arguments):
    task_id: Name
    attempt_id: Name


@operation("tools", Role.AGENT, "read")
async def get_run_tool_catalog(call: Call, args: OnRun) -> Reply:
    """Read the tools that a run was given, and the decision for each."""
    return Reply(
        await call.read(lambda tx: hosting.load(tx, attempts.find(tx, args.task_id, args.attempt_id).id).catalog)
    )


class CallRunTool(NamedCall, OnRun):
    wait_seconds: Seconds = Field(0, description="Wait up to this long for a person's approval")


@operation("tools", Role.AGENT, "relay")
async def call_run_tool(call: Call, args: CallRunTool) -> Reply:
    """Call a tool of a run in progress, under that run's policy. If a person must approve, repeat it once they have."""
    attempt = await call.read(lambda tx: attempts.find(tx, args.task_id, args.attempt_id))
    return await call_by_name(await hosting.find_gateway(call.plane, attempt.id), args, None, args.wait_seconds)
