"""Everything about a launch that can be refused, checked before anything is made."""

from dataclasses import dataclass

import anyio

from vk_control_plane import settings
from vk_control_plane.board import dependencies
from vk_control_plane.board import tasks as board
from vk_control_plane.credentials import definitions
from vk_control_plane.operations.context import Call
from vk_control_plane.profiles import catalog
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.tools.provision import Provision, provide
from vk_control_plane.workspaces import bases
from vk_control_plane.workspaces.git import Git
from vk_providers import sandbox
from vk_providers.agents import Installation
from vk_providers.redaction import is_secret_name
from vk_schemas import Refusal
from vk_schemas.values import Json, seal


@dataclass(frozen=True)
class Plan:
    profile: catalog.Profile
    installation: Installation
    repo: Git
    base: bases.Base
    instructions: dict[str, str]
    backend: str | None  # of its sandbox
    hidden: list[str]
    tools: Provision

    @property
    def blockers(self) -> list[str]:
        leaks = [
            f"{name} is a credential's source, and the profile's `--env {name}` would hand it to the agent. Drop it."
            for name in self.tools.brokered_variables
            if name in self.profile.env
        ]
        return self.tools.blockers + leaks

    @property
    def credential_plan(self) -> Json:
        """Names only, in three classes: the agent's own login, what it is handed, and what it never sees."""
        brokered = [
            {
                "id": credential.id,
                "definitionDigest": credential.sealed()["digest"],
                "source": credential.source.kind,
                "servers": [s.server.id for s in self.tools.servers if credential.id in s.server.credential_ids],
            }
            for credential in self.tools.credentials
        ]
        found = self.installation
        return seal(
            {
                "schemaVersion": "run-launch-credential-plan/v1",
                "providerLogin": {
                    "variables": sorted(filter(is_secret_name, found.agent_env)),
                    "files": sorted(found.logins),
                },
                "passthrough": self.profile.env,
                "taskCredentials": brokered,
            }
        )


def startable(tx: Tx, reference: str) -> AnyRow:
    task = board.find(tx, reference)
    if task.type != "code":
        raise Refusal("Can only start agents on code tasks. Set its `type` to `code` with update_task.")
    board.refuse_during_run(tx, task.id)
    dependencies.refuse_if_unmet(tx, task.id)
    return task


async def survey(call: Call, agent: str | None, repo: str | None, base_branch: str | None, project: str | None) -> Plan:
    """A plan, which may have blockers. It changes nothing but the record of what tool servers offer."""

    def read(tx: Tx) -> tuple[list[catalog.Profile], str, list[str]]:
        hidden = [*settings.get(tx, "sandbox.hide"), *definitions.source_files(tx)]
        return catalog.load(tx), settings.get(tx, "sandbox.backend"), hidden

    (available, preference, hidden), client = await call.read(read), call.caller.env
    profile, installation = await anyio.to_thread.run_sync(catalog.choose, available, agent, client)
    if repo is None:
        raise Refusal("No repository to work in. Set `repo` to the path of a git checkout, or start from inside one.")
    backend = None
    if profile.sandbox != "none":
        backend = await anyio.to_thread.run_sync(sandbox.choose, preference, client)
    git = Git.of(repo, installation.env["PATH"])
    base = await bases.resolve(git, base_branch)
    instructions = await bases.instructions(git, base.commit)
    who = {"agent": profile.name, "project": project, "role": profile.role}
    tools = await provide(call.plane, profile.tool_servers, client, **who)
    return Plan(profile, installation, git, base, instructions, backend, hidden, tools)


async def plan(call: Call, agent: str | None, repo: str | None, base_branch: str | None, project: str | None) -> Plan:
    checked = await survey(call, agent, repo, base_branch, project)
    if checked.blockers:
        raise Refusal("\n".join(checked.blockers))
    return checked
