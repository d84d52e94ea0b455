"""Everything about a launch that can be refused, checked before anything is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vk_control_plane.board import changing, readiness
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.context import Call
from vk_control_plane.profiles import catalog, probing, runtime
from vk_control_plane.store.database import Tx
from vk_control_plane.tools.provision import Provision, provide
from vk_control_plane.workspaces import bases
from vk_control_plane.workspaces.git import Git
from vk_providers.adapters import adapter_for
from vk_providers.installations import Installation
from vk_providers.redaction import is_secret_name
from vk_schemas import Refusal
from vk_schemas.values import Json, now, seal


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
    runtime: Json  # its `provider-runtime-manifest/v1`

    @property
    def model(self) -> str | None:
        return next(iter(self.runtime["models"]), None)

    @property
    def leaks(self) -> list[str]:
        return [
            f"{name} is a credential's source, and the profile's `--env {name}` would hand it to the agent. Drop it."
            for name in self.tools.brokered_variables
            if name in self.profile.env
        ]

    @property
    def blockers(self) -> list[str]:
        return self.tools.blockers + self.leaks + list(self._beyond_it())

    def _beyond_it(self) -> Iterator[str]:
        name, asks, probe = self.profile.name, self.installation.agent.asks, self.runtime["probe"]
        if probe["state"] == "failed" and adapter_for(self.profile.provider).elsewhere:
            yield f"The agent {name} is not ready. {probe['diagnostics'][0]}"
        if self.tools.entries and runtime.lacks(self.runtime, "tool.mcp"):
            yield f"{name} cannot use tool servers. Take them off its profile, or use another agent."
        if asks is not None and (unenforced := [kind for kind in self.tools.restricted if kind not in asks]):
            yield (
                f"A rule restricts `{unenforced[0]}` for {name}, which does not ask before it does that, so the rule "
                "could not be enforced. Use another agent, or narrow the rule (`vk policy list`)."
            )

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


def startable(tx: Tx, reference: str) -> Task:
    task = board.find(tx, reference)
    if task.type != "code":
        raise Refusal("Can only start agents on code tasks. Set its `type` to `code` with update_task.")
    board.refuse_during_run(tx, task.id)
    readiness.refuse_if_waiting(tx, task)
    return task


async def survey(
    call: Call,
    agent: str | None,
    repo: str | None,
    base_branch: str | None,
    project: str | None,
    *,
    checks_only: bool = False,
) -> Plan:
    """A plan, which may have blockers. It changes nothing but the record of what agents and tool servers offer.

    With `checks_only` the agent will not be started: its profile only lends its environment and sandbox.
    """
    ready = await probing.find(call, agent, needs_login=not checks_only)
    profile, found = ready.profile, ready.found
    if repo is None:
        raise Refusal("No repository to work in. Set `repo` to the path of a git checkout, or start from inside one.")
    git = Git.of(repo, found.env["PATH"])
    base = await bases.resolve(git, base_branch)
    instructions = await bases.instructions(git, base.commit)
    who = {"agent": profile.name, "project": project, "role": profile.role}
    tools = await provide(call.plane, profile.tool_servers, call.caller.env, **who)
    if checks_only:
        tools = replace(tools, servers=[], entries=[])
    unprobed = {"at": now(), "error": "It was not probed, since this run does not start it."}
    manifest = runtime.manifest(profile, unprobed) if checks_only else await ready.manifest()
    return Plan(profile, found, git, base, instructions, ready.backend, ready.hidden, tools, manifest)


def approved(checked: Plan, required: Sequence[str] = ()) -> Plan:
    """Raises `Refusal` if it has blockers, or lacks a capability that is required."""
    if checked.blockers:
        raise Refusal("\n".join(checked.blockers))
    if unmet := runtime.unmet(checked.runtime, required):
        lines = [
            f"{checked.profile.name} lacks a required capability:",
            *unmet,
            *checked.runtime["probe"]["diagnostics"],
        ]
        raise Refusal("\n".join([*lines, "Choose another agent. `vk profiles show NAME` lists what one can do."]))
    return checked


async def plan(call: Call, agent: str | None, task: Task, required: Sequence[str] = ()) -> Plan:
    checked = approved(await survey(call, agent, task.repo, task.base_branch, task.project), required)
    await call.read(lambda tx: changing.check(tx, task._replace(status="in-progress"), checked.profile.name))
    return checked
