"""From a task to a runner that is ready to start its agent.

Everything that can be refused is checked before anything is made. The runner is started before its attempt is
recorded, and waits to be attached: a crash in between leaves either a whole run or none.
"""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
from sqlalchemy import delete, insert

from vk_control_plane import settings
from vk_control_plane.board import dependencies
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import new_run_handle
from vk_control_plane.profiles import catalog
from vk_control_plane.runs import attempts, prompt
from vk_control_plane.runs.supervisor import supervise
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.workspaces import bases, pointers
from vk_control_plane.workspaces.git import Git
from vk_control_plane.workspaces.locks import exclusive
from vk_control_plane.workspaces.setups import setup_of
from vk_control_plane.workspaces.worktrees import Worktree, branch_for, workspace_of
from vk_providers import processes, reaping, sandbox, sockets
from vk_providers.agents import Installation
from vk_providers.background import own_environment
from vk_providers.home import HANDLE_VARIABLE, Home
from vk_schemas import Refusal, __version__, limits
from vk_schemas.envelope import CommitPolicy, LaunchManifest, Subject, TaskEnvelope, VerificationGate, Workspace
from vk_schemas.lines import encode
from vk_schemas.runner import Launch
from vk_schemas.sandbox import Confinement
from vk_schemas.values import Json, digest, now, random_id


@dataclass(frozen=True)
class Plan:
    """A launch that has passed its checks."""

    profile: catalog.Profile
    installation: Installation
    repo: Git
    base: bases.Base
    instructions: dict[str, str]
    backend: str | None  # of its sandbox
    hidden: list[str]


async def plan(call: Call, agent: str | None, repo: str | None, base_branch: str | None) -> Plan:
    """Changes nothing."""
    available, preference, hidden = await call.read(
        lambda tx: (catalog.load(tx), settings.get(tx, "sandbox.backend"), settings.get(tx, "sandbox.hide"))
    )
    profile, installation = await anyio.to_thread.run_sync(catalog.choose, available, agent, call.caller.env)
    if repo is None:
        raise Refusal("No repository to work in. Set `repo` to the path of a git checkout, or start from inside one.")
    backend = None
    if profile.sandbox != "none":
        backend = await anyio.to_thread.run_sync(sandbox.choose, preference, call.caller.env)
    git = Git.of(repo, installation.env["PATH"])
    base = await bases.resolve(git, base_branch)
    return Plan(profile, installation, git, base, await bases.instructions(git, base.commit), backend, hidden)


def startable(tx: Tx, reference: str) -> AnyRow:
    task = board.find(tx, reference)
    if task.type != "code":
        raise Refusal("Can only start agents on code tasks. Set its `type` to `code` with update_task.")
    board.refuse_during_run(tx, task.id)
    dependencies.refuse_if_unmet(tx, task.id)
    return task


async def start(
    call: Call, task_id: str, checked: Plan, commit_policy: CommitPolicy | None = None, parent_id: str | None = None
) -> Json:
    async with call.plane.lock(task_id):
        task, workspace, setup, previous = await call.read(lambda tx: _circumstances(tx, task_id))
        head = await checked.repo.commit_at(f"refs/heads/{branch_for(task_id)}")
        worktree = Worktree.on_disk(checked.repo, workspace)
        if worktree and not head:
            again = shlex.join(["git", "-C", str(worktree.path), "switch", "--create", branch_for(task_id)])
            raise Refusal(f"The task's branch has been renamed or deleted. Make it again with `{again}`.")
        if not (workspace and worktree and head):
            base_commit = workspace.base_commit if workspace and head else checked.base.commit
            head = head or checked.base.commit
            workspace = await _make_worktree(call, task_id, checked.repo, head, base_commit, setup["files"])

        envelope = TaskEnvelope(
            attempt_id=f"attempt_{random_id(8)}",
            created_at=now(),
            subject=Subject(
                id=task_id,
                title=task.title,
                objective=task.description,
                background=prompt.recap(previous.status, previous.reason, previous.result) if previous else None,
                instructions=checked.instructions,
            ),
            workspace=Workspace(
                repo=task.repo,
                branch=workspace.branch,
                base_branch=checked.base.branch,
                base_commit=workspace.base_commit,
                head_commit=head,
                worktree_path=workspace.path,
                conflicts=await worktree.conflicts() if worktree else [],
            ),
            commit_policy=commit_policy or task.commit_policy or "allowed",
            verification_gates=[VerificationGate.model_validate(line) for line in task.verify or []],
        )
        handle, handle_hash = new_run_handle()
        unprepared = None if workspace.prepared else setup["command"]
        _make_directories(call.plane.home, task_id, envelope.attempt_id)
        confinement = await _confine(call, checked, Worktree.recorded(checked.repo, workspace), envelope.attempt_id)
        launch = _launch(call.plane.home, checked, envelope, unprepared, workspace.copied, handle, confinement)
        await _start_runner(call.plane.home, launch)
        await call.write(lambda tx: _record(tx, call, checked.profile, envelope, launch, handle_hash, parent_id))
        call.plane.background.start_soon(supervise, call.plane, envelope.attempt_id)
    return {
        "taskId": task_id,
        "attemptId": envelope.attempt_id,
        "agent": checked.profile.name,
        "worktreePath": workspace.path,
    }


def _circumstances(tx: Tx, task_id: str) -> tuple[AnyRow, AnyRow | None, Json, AnyRow | None]:
    task = startable(tx, task_id)
    return task, workspace_of(tx, task_id), setup_of(tx, task.repo), attempts.latest(tx, task_id)


async def _make_worktree(call: Call, task_id: str, repo: Git, head: str, base_commit: str, files: list[str]) -> AnyRow:
    async with exclusive(call.plane, repo) as locked:
        made = await Worktree.create(task_id, locked, call.plane.home.work(task_id).worktree, head, files)

    def write(tx: Tx) -> AnyRow:
        if board.find(tx, task_id).repo != str(repo.cwd):
            raise Refusal("The task's `repo` was changed while it was starting. Start it again.")
        place = {"path": str(made.path), "branch": branch_for(task_id), "base_commit": base_commit}
        journal.record(tx, "workspace.created", place, task_id)
        tx.run(delete(tables.workspaces).where(tables.workspaces.c.task_id == task_id))
        row = {
            "task_id": task_id,
            "git_dir": str(made.git_dir),
            "copied": made.copied,
            "prepared": False,
            "leftovers": {},
            **place,
        }
        return tx.one(insert(tables.workspaces).returning(tables.workspaces), **row)

    return await call.write(write)


def _make_directories(home: Home, task_id: str, attempt_id: str) -> None:
    work = home.work(task_id)
    for directory in (home.run(attempt_id).directory, work.agent_home, work.temporary, work.bridge):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)


async def _confine(call: Call, checked: Plan, worktree: Worktree, attempt_id: str) -> Confinement | None:
    if not (backend := checked.backend):
        return None
    home, found = call.plane.home, await pointers.find(worktree)

    def prepare() -> Confinement:
        pointers.note(worktree.path, found, home.run(attempt_id).pointers)
        return sandbox.for_run(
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


def _launch(
    home: Home,
    checked: Plan,
    envelope: TaskEnvelope,
    setup: str | None,
    copied: list[str],
    handle: str,
    confinement: Confinement | None,
) -> Launch:
    found = checked.installation
    return {
        "attemptId": envelope.attempt_id,
        "taskId": envelope.subject.id,
        "home": str(home.root),
        "provider": checked.profile.provider,
        "command": found.command,
        "model": checked.profile.model,
        "settings": found.settings,
        "env": {**found.env_in(home.work(envelope.subject.id)), reaping.ATTEMPT_VARIABLE: envelope.attempt_id},
        "agentEnv": {**found.agent_env, HANDLE_VARIABLE: handle},
        "logins": found.logins,
        "autoloads": found.autoloads,
        "sandbox": confinement,
        "prompt": prompt.render(envelope),
        "passed": checked.profile.env,
        "copied": copied,
        "setup": setup,
        "verify": [gate.command for gate in envelope.verification_gates],
    }


async def _start_runner(home: Home, launch: Launch) -> None:
    files = home.run(launch["attemptId"])
    # Only the runner keeps this socket, so that it answers exactly as long as the runner lives.
    with sockets.listen(files.socket) as listener:
        started = await processes.run(
            [sys.executable, "-P", "-m", "vk_providers.runner", str(listener.fileno())],
            cwd=Path("/"),
            env={**own_environment(), reaping.ATTEMPT_VARIABLE: launch["attemptId"]},
            timeout=limits.HANDSHAKE_SECONDS,
            stdin=encode(launch),
            pass_fds=[listener.fileno()],
        )
    if started.code != 0:
        cause = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"The runner did not start: {cause}. Run `vk daemon stop`, then try again.")


def _record(
    tx: Tx,
    call: Call,
    profile: catalog.Profile,
    envelope: TaskEnvelope,
    launch: Launch,
    handle_hash: str,
    parent_id: str | None,
) -> None:
    task, sealed = board.find(tx, envelope.subject.id), envelope.sealed()
    manifest = LaunchManifest(
        attempt_id=envelope.attempt_id,
        task_envelope_digest=sealed["digest"],
        prompt_digest=digest(launch["prompt"]),
        agent=profile.name,
        provider=profile.provider,
        command=launch["command"],
        model=profile.model,
        sandbox=profile.sandbox,
        sandbox_backend=launch["sandbox"]["backend"] if launch["sandbox"] else None,
        setup=launch["setup"],
        client_directory=call.caller.cwd,
        path=launch["env"]["PATH"],
        environment_keys=sorted({*launch["env"], *launch["agentEnv"]}),
        shared_logins=sorted(launch["logins"]),
        veritas_version=__version__,
    ).sealed()
    who = {"agent": profile.name, "provider": profile.provider}
    tx.run(
        insert(tables.attempts).values(status="running", stop_requested=False, last_sequence=0, spool_offset=0),
        id=envelope.attempt_id,
        task_id=task.id,
        parent_id=parent_id,
        started=envelope.created_at,
        handle_hash=handle_hash,
        **who,
    )
    tx.run(insert(tables.launches), attempt_id=envelope.attempt_id, envelope=sealed, manifest=manifest)
    digests = {"taskEnvelopeDigest": sealed["digest"], "launchManifestDigest": manifest["digest"]}
    journal.record_in_run(tx, envelope.attempt_id, "run.started", {**who, **digests})
    board.change(
        tx,
        task,
        {"status": "in-progress", "base_branch": envelope.workspace.base_branch, "search_path": launch["env"]["PATH"]},
    )
