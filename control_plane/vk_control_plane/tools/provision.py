"""Gathers what a launch needs for its tools: their catalog, and what to keep of the client's environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import anyio

from vk_control_plane.board.lists import PROJECTS, labels_of
from vk_control_plane.credentials import definitions, sources
from vk_control_plane.operations.context import Plane
from vk_control_plane.policy import matching, rules
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import catalog, connecting, discovery, servers
from vk_control_plane.tools.servers import Stored
from vk_schemas.runner import ActionKind
from vk_schemas.tools import Credential, Rule
from vk_schemas.values import Json, seal


@dataclass(frozen=True)
class Provision:
    servers: list[Stored]  # those that are ready
    entries: list[Json]
    guards: list[Rule]
    credentials: list[Credential]  # those that the ready servers use

    @property
    def blockers(self) -> list[str]:
        return [entry["error"] for entry in self.entries if "error" in entry and entry["requirement"] == "required"]

    def catalog(self, **binding: object) -> Json:
        guards = [rule.as_json() for rule in self.guards]
        return seal({"schemaVersion": "run-tool-catalog/v1", **binding, "entries": self.entries, "rules": guards})

    @property
    def definitions(self) -> Json:
        return {s.server.id: {"definition": s.record, "searchPath": s.search_path} for s in self.servers}

    @property
    def restricted(self) -> list[ActionKind]:
        """The kinds of the agent's own action that a rule restricts. It must be made to ask about all of these."""
        strict = [rule for rule in self.guards if rule.decision != "allow"]
        return [
            kind for kind in matching.OWN_ARGUMENTS if any(matching.names(rule, matching.bare(kind)) for rule in strict)
        ]

    def kept_of(self, client: Mapping[str, str]) -> dict[str, str]:
        """A command or a keyring may need any of it."""
        if any(credential.source.kind in ("command", "keyring") for credential in self.credentials):
            return dict(client)
        variables = [name for stored in self.servers for name in stored.server.variables]
        wanted = {*connecting.INHERITED, *variables, *self.brokered_variables}
        return {name: value for name, value in client.items() if name in wanted}

    @property
    def brokered_variables(self) -> list[str]:
        return [item.source.reference for item in self.credentials if item.source.kind == "environment"]


async def provide(
    plane: Plane,
    server_ids: Sequence[str],
    client: Mapping[str, str],
    *,
    agent: str | None,
    project: str | None,
    role: str | None,
) -> Provision:
    def read(tx: Tx) -> tuple[list[Stored], dict[str, Credential], list[Rule]]:
        item = PROJECTS.exactly(tx, PROJECTS.owners(tx)(project)) if project else None
        names = [project, *([item["id"], *labels_of(item)] if item else [])] if project else []
        guards = [rule for rule in rules.every(tx) if matching.concerns(rule, agent=agent, project=names, role=role)]
        return [servers.find(tx, name) for name in server_ids], definitions.every(tx), guards

    wanted, credentials, guards = await plane.store.read(read)
    if not wanted:
        return Provision([], [], guards, [])
    problems = await anyio.to_thread.run_sync(lambda: {s.server.id: problem(s, credentials, client) for s in wanted})
    found = await discovery.discover(plane, [stored for stored in wanted if not problems[stored.server.id]], client)
    current = {stored.server.id: stored for stored in (*wanted, *found)}
    entries = await anyio.to_thread.run_sync(
        lambda: [catalog.compile_entry(stored, guards, credentials, problems[name]) for name, stored in current.items()]
    )
    ready = [current[entry["serverId"]] for entry in entries if entry["status"] == "ready"]
    used = sorted({name for stored in ready for name in stored.server.credential_ids})
    return Provision(ready, entries, guards, [credentials[name] for name in used])


def problem(stored: Stored, credentials: Mapping[str, Credential], client: Mapping[str, str]) -> str | None:
    server = stored.server
    if not server.enabled:
        return f"The tool server {server.id} is disabled. `vk tool-servers enable {server.id}` switches it on."
    for name in server.credential_ids:
        if name not in credentials:
            return f"The tool server {server.id} needs the credential {name}. Define it with `vk credentials add`."
        if why := sources.problem(credentials[name], client):
            return why
    return connecting.problem(server, stored.search_path, client)
