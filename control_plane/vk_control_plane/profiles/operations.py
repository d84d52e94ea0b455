"""Listing, adding and removing profiles."""

from typing import Annotated, Literal

import anyio
from pydantic import Field
from sqlalchemy import delete, insert, update

from vk_control_plane.operations.arguments import Arguments, Name, Word
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.policy import rules
from vk_control_plane.profiles import catalog
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import profiles
from vk_control_plane.tools import servers
from vk_providers import agents
from vk_providers.adapters import ADAPTERS
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, present


def _view(profile: catalog.Profile, client: agents.Env) -> Json:
    try:
        program, reason = profile.installation(client).command[0], None
    except Refusal as why:
        program, reason = None, str(why)
    about = present(name=profile.name, provider=profile.provider, model=profile.model, sandbox=profile.sandbox)
    tools = present(role=profile.role, toolServers=profile.tool_servers or None)
    return {**about, **tools, **present(ready=reason is None, reason=reason, program=program)}


@operation("core", Role.AGENT, "read")
async def list_agents(call: Call, args: Arguments) -> Reply:
    """List the agents that start_agent can run: whether each is ready, and if not why."""
    available = await call.read(catalog.load)
    return Reply(await anyio.to_thread.run_sync(lambda: [_view(profile, call.caller.env) for profile in available]))


class AddProfile(Arguments):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=80)]
    provider: Name
    command: Annotated[list[Word], Field(max_length=200)] = []
    env: Annotated[list[Name], Field(max_length=200)] = []
    model: Name | None = None
    sandbox: Literal["workspace", "none"] = "workspace"
    tool_servers: Annotated[list[Name], Field(max_length=200)] = []
    role: Name | None = None


@operation("admin", Role.OPERATOR, "idempotent")
async def add_profile(call: Call, args: AddProfile) -> Reply:
    """Define an agent, replacing any profile of the same name."""
    if args.provider not in ADAPTERS:
        raise Refusal(f"Unknown provider `{one_line(args.provider)}`. Choose one of {', '.join(ADAPTERS)}.")
    if not all(name.isascii() and name.isidentifier() for name in args.env):
        raise Refusal("--env takes the name of a variable, not its value. The value is read at each launch.")
    if not (command := args.command or agents.recognise(args.provider, []).command):
        raise Refusal(f"A profile for {args.provider} needs the agent's command. Put it last, after `--`.")
    definition = {**args.model_dump(exclude={"name"}), "command": command}
    definition["tool_servers"] = list(dict.fromkeys(args.tool_servers))

    def write(tx: Tx) -> None:
        for server_id in args.tool_servers:
            servers.find(tx, server_id)
        if args.role is not None:
            rules.require_role(tx, args.role)
        if not tx.run(update(profiles).where(profiles.c.name == args.name).values(definition=definition)):
            tx.run(insert(profiles).values(name=args.name, definition=definition))
        journal.record(tx, "profile.added", {"name": args.name, **definition})

    await call.write(write)
    return Reply(await anyio.to_thread.run_sync(_view, catalog.Profile(args.name, **definition), call.caller.env))


class RemoveProfile(Arguments):
    name: Name


@operation("admin", Role.OPERATOR, "remove")
async def remove_profile(call: Call, args: RemoveProfile) -> Reply:
    """Remove a profile that the operator added. Its runs carry on."""

    def write(tx: Tx) -> None:
        if not tx.run(delete(profiles).where(profiles.c.name == args.name)):
            raise Refusal(f"No profile named `{one_line(args.name)}` was added. `vk profiles` lists them.")
        journal.record(tx, "profile.removed", {"name": args.name})

    await call.write(write)
    return Reply({"name": args.name, "removed": True})
