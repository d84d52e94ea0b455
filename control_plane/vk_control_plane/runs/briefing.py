"""What a runner is told: its agent, environment, sandbox and bridge."""

import os
from pathlib import Path

import anyio

from vk_control_plane.gateway.own_tools import OWN_TOOLS
from vk_control_plane.operations.context import Call
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.runs.planning import Plan
from vk_control_plane.workspaces import pointers
from vk_control_plane.workspaces.worktrees import Worktree
from vk_providers import reaping
from vk_providers.bridging import SOCKET_VARIABLE
from vk_providers.home import HANDLE_VARIABLE
from vk_providers.redaction import secrets_in, secrets_in_file
from vk_providers.sandbox import survey
from vk_schemas.envelope import TaskEnvelope
from vk_schemas.runner import Launch
from vk_schemas.sandbox import Confinement

_TMPDIR_BYTES = 70  # any longer, and the address of a socket in it would not fit
_SHORT_TMPDIR = "/tmp/veritas-run"  # a link to it, in the /tmp that bubblewrap makes private


async def confine(call: Call, checked: Plan, worktree: Worktree, attempt_id: str) -> Confinement | None:
    if not (backend := checked.backend):
        return None
    home, found = call.plane.home, await pointers.find(worktree)

    def prepare() -> Confinement:
        pointers.note(worktree, found, home.run(attempt_id).pointers)
        return survey.for_run(
            backend,
            home,
            home.work(worktree.task_id),
            checked.installation,
            call.caller.env,
            checkout=checked.repo.checkout,
            git_dir=worktree.git_dir.parent.parent,
            pointers=found,
            hidden=checked.hidden,
        )

    return await anyio.to_thread.run_sync(prepare)


def compose(
    call: Call,
    checked: Plan,
    envelope: TaskEnvelope,
    opening: Opening,
    prompt: str,
    setup: str | None,
    copied: list[str],
    handle: str,
    confinement: Confinement | None,
) -> Launch:
    found, home, bridge = checked.installation, call.plane.home, call.plane.bridge
    way_in = {HANDLE_VARIABLE: handle, SOCKET_VARIABLE: str(home.work(envelope.subject.id).bridge_socket)}
    known, restricted = found.agent, checked.tools.restricted
    asking = {name: value for kind in restricted for name, value in known.asking_env.get(kind, {}).items()}
    offered = [tool["qualifiedName"] for entry in checked.tools.entries for tool in entry["tools"]]
    program = found.program(home.work(envelope.subject.id), checked.model)
    env = program["env"]
    if confinement and checked.backend == "bubblewrap" and len(os.fsencode(env["TMPDIR"])) > _TMPDIR_BYTES:
        confinement["links"][_SHORT_TMPDIR], env["TMPDIR"] = env["TMPDIR"], _SHORT_TMPDIR
    own_secrets = [handle, *secrets_in({**found.env, **found.agent_env, "settings": found.settings})]
    own_secrets += [secret for login in found.logins.values() for secret in secrets_in_file(Path(login))]
    return {
        **program,
        "attemptId": envelope.attempt_id,
        "taskId": envelope.subject.id,
        "home": str(home.root),
        "env": {**env, reaping.ATTEMPT_VARIABLE: envelope.attempt_id},
        "agentEnv": {**program["agentEnv"], **asking, **way_in},
        "logins": found.logins,
        "autoloads": known.autoloads,
        "sandbox": confinement,
        "relay": {"command": bridge.command, "env": {**bridge.env, **way_in}, "tools": [*offered, *OWN_TOOLS]},
        "held": {"env": checked.tools.kept_of(call.caller.env), "secrets": own_secrets},
        "restricted": restricted,
        "intent": opening.intent,
        "continues": opening.continues,
        "prompt": prompt,
        "freshPrompt": None,
        "attachments": opening.attachments,
        "passed": checked.profile.env,
        "copied": copied,
        "setup": setup,
        "verify": [gate.command for gate in envelope.verification_gates],
    }
