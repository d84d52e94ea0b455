"""Listing, adding, removing, importing and exporting profiles."""

from typing import Annotated, Literal

import anyio
from pydantic import Field
from pydantic.alias_generators import to_camel
from sqlalchemy import delete, insert, update

from vk_control_plane.operations.arguments import Arguments, Document, Name, Word, parse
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
from vk_providers.installations import Absent, Env
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, present


def _view(profile: catalog.Profile, client: Env, *, in_full: bool = True) -> Json:
    try:
        program, reason = next(iter(profile.installation(client).command), None), None
    except Refusal as why:
        program, reason = None, why.brief if isinstance(why, Absent) and not in_full else str(why)
    about = present(name=profile.name, provider=profile.provider, model=profile.model, sandbox=profile.sandbox)
    tools = present(role=profile.role, toolServers=profile.tool_servers or None)
    return {**about, **tools, **present(ready=reason is None, reason=reason, program=program)}


@operation("core", Role.AGENT, "read")
async def list_agents(call: Call, args: Arguments) -> Reply:
    """List the agents that start_agent can run: whether each is ready, and if not why."""
    available = await call.read(catalog.load)
    # Where a program was looked for is the same long list for each of the built-in agents.
    first = next((profile for profile in available if profile.built_in), None)

    def look() -> list[Json]:
        return [
            _view(profile, call.caller.env, in_full=not profile.built_in or profile is first) for profile in available
        ]

    return Reply(await anyio.to_thread.run_sync(look))


class AddProfile(Arguments):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=80)]
    provider: Name | None = None
    based_on: Name | None = Field(None, description="A built-in profile, in place of a provider")
    command: Annotated[list[Word], Field(max_length=200)] = []
    env: Annotated[list[Name], Field(max_length=200)] = []
    model: Name | None = None
    sandbox: Literal["workspace", "none"] = "workspace"
    tool_servers: Annotated[list[Name], Field(max_length=200)] = []
    role: Name | None = None


class Portable(AddProfile):
    schema_version: Literal["agent-profile/v1"] = "agent-profile/v1"


def _defined(args: AddProfile) -> catalog.Profile:
    base = agents.KNOWN.get(args.based_on or "")
    if args.based_on is not None and (not base or args.provider not in (None, base.provider)):
        listed = ", ".join(name for name, agent in agents.KNOWN.items() if args.provider in (None, agent.provider))
        raise Refusal(f"A profile cannot be based on `{one_line(args.based_on)}`. Choose from: {listed}.")
    if (provider := base.provider if base else args.provider) is None:
        raise Refusal("A profile needs a provider (--provider), or a built-in profile to be based on (--from).")
    if not all(name.isascii() and name.isidentifier() for name in args.env):
        raise Refusal("--env takes the name of a variable, not its value. The value is read at each launch.")
    usual = (base or agents.recognise(provider, [])).command
    command = [*usual, *args.command] if not args.command or args.command[0].startswith("-") else args.command
    given = args.model_dump(include={"name", "env", "model", "sandbox", "role", "based_on"})
    profile = catalog.Profile(
        provider=provider, command=command, tool_servers=[*dict.fromkeys(args.tool_servers)], **given
    )
    profile.check()
    return profile


def _store(tx: Tx, profile: catalog.Profile) -> None:
    for server_id in profile.tool_servers:
        servers.find(tx, server_id)
    if profile.role is not None:
        rules.require_role(tx, profile.role)
    definition = profile.definition
    if not tx.run(update(profiles).where(profiles.c.name == profile.name).values(definition=definition)):
        tx.run(insert(profiles).values(name=profile.name, definition=definition))
    journal.record(tx, "profile.added", {"name": profile.name, **definition})


async def _add(call: Call, defined: list[catalog.Profile]) -> list[Json]:
    def write(tx: Tx) -> None:
        for profile in defined:
            _store(tx, profile)

    await call.write(write)
    return await anyio.to_thread.run_sync(
        lambda: [{**_view(profile, call.caller.env), "command": profile.command} for profile in defined]
    )


@operation("admin", Role.OPERATOR, "idempotent")
async def add_profile(call: Call, args: AddProfile) -> Reply:
    """Define an agent, replacing any profile of the same name."""
    [added] = await _add(call, [_defined(args)])
    return Reply(added)


class ImportProfiles(Arguments):
    profiles: Annotated[list[Document], Field(min_length=1, max_length=1000)]
    replace: bool = Field(False, description="Overwrite profiles of the same names that differ")


@operation("admin", Role.OPERATOR, "idempotent")
async def import_profiles(call: Call, args: ImportProfiles) -> Reply:
    """Add the profiles that export_profiles gave: all of them, or none."""
    defined: dict[str, catalog.Profile] = {}
    existing = {profile.name: profile for profile in await call.read(catalog.load) if not profile.built_in}
    for number, given in enumerate(args.profiles, 1):
        portable = parse(Portable, f"profile {number}", given)
        try:
            profile = _defined(portable)
        except Refusal as why:
            raise Refusal(f"{portable.name}: {why}") from None
        if profile.name in defined:
            raise Refusal(f"Two profiles are named {profile.name}. Rename one.")
        if existing.get(profile.name, profile) != profile and not args.replace:
            raise Refusal(f"You have a different profile named {profile.name}. Rename one, or pass --replace.")
        defined[profile.name] = profile
    return Reply(await _add(call, list(defined.values())))


class ExportProfiles(Arguments):
    names: Annotated[list[Name], Field(max_length=1000, description="Default: those that the operator added")] = []


@operation("admin", Role.OPERATOR, "read")
async def export_profiles(call: Call, args: ExportProfiles) -> Reply:
    """Give profiles as `agent-profile/v1` documents. They name variables and tool servers, and hold neither."""
    available = await call.read(catalog.load)
    chosen = [catalog.named(available, name) for name in args.names] or [p for p in available if not p.built_in]
    if not chosen:
        raise Refusal("You have added no profile. Name a built-in one, or add one with `vk profiles add`.")
    given = {p.name: {to_camel(key): value for key, value in p.definition.items() if value} for p in chosen}
    return Reply([{"schemaVersion": "agent-profile/v1", "name": name, **fields} for name, fields in given.items()])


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
