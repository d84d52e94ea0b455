"""Saying what an agent can do."""

from pydantic import Field

from vk_control_plane.operations.arguments import Arguments, Name
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.profiles import probing


class OnAgent(Arguments):
    agent: Name | None = Field(None, description="Default: the first that is ready")


@operation("runs", Role.AGENT, "ask")
async def get_agent_runtime(call: Call, args: OnAgent) -> Reply:
    """Read an agent's `provider-runtime-manifest/v1`: what it can do, and how that is known. It may probe the agent."""
    return Reply(await (await probing.find(call, args.agent, needs_login=False)).manifest())
