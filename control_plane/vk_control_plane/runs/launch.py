"""From a plan to a runner that is ready to start its agent.

The runner is started before its attempt is recorded, and waits to be attached: a crash in between leaves either a
whole run or none.
"""

import base64
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import anyio
from sqlalchemy import delete, insert

from vk_control_plane.board import changing, checkpoints
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import new_run_handle
from vk_control_plane.runs import attempts, background, briefing, prompt
from vk_control_plane.runs.conversations import Opening
from vk_control_plane.runs.planning import Plan, startable
from vk_control_plane.runs.supervisor import supervise
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.workspaces import merging, syncing
from vk_control_plane.workspaces.git import Git, listed
from vk_control_plane.workspaces.locks import exclusive
from vk_control_plane.workspaces.setups import refuse_hidden_copies, setup_of
from vk_control_plane.workspaces.worktrees import Worktree, branch_for, workspace_of
from vk_providers import processes, reaping, sockets
from vk_providers.background import own_environment
from vk_providers.home import Home
from vk_schemas import Refusal, __version__, limits
from vk_schemas.envelope import AttachedFile, LaunchManifest, TaskEnvelope, VerificationGate, Workspace
from vk_schemas.lines import encode
from vk_schemas.runner import Launch
from vk_schemas.values import Json, digest, now, random_id


async def start(call: Call, task_id: str, checked: Plan, opening: Opening) -> Json:
    async with call.plane.lock(task_id):
        task, workspace, setup = await call.read(lambda tx: _circumstances(tx, task_id, opening))
        if (worktree := Worktree.on_disk(checked.repo, workspace)) and await _keep_up(call, worktree, checked, opening):
            workspace = await call.read(lambda tx: workspace_of(tx, task_id))
        known, news, history = await call.read(lambda tx: background.for_opening(tx, task_id, opening))
        subject = await call.read(lambda tx: background.subject_of(tx, task))
        head = await checked.repo.commit_at(f"refs/heads/{branch_for(task_id)}")
        worktree = Worktree.on_disk(checked.repo, workspace)
        if worktree and not head:
            again = shlex.join(["git", "-C", str(worktree.path), "switch", "--create", branch_for(task_id)])
            raise Refusal(f"The task's branch has been renamed or deleted. Make it again with `{again}`.")
        if head and not workspace:
            await _refuse_if_shared(call, checked.repo, task_id)
        if not (workspace and worktree and head):
            if checked.backend:
                await anyio.to_thread.run_sync(refuse_hidden_copies, checked.repo.cwd, setup["files"], checked.hidden)
            base_commit = workspace.base_commit if workspace and head else checked.base.commit
            head = head or checked.base.commit
            workspace = await _make_worktree(call, task_id, checked.repo, head, base_commit, setup["files"])

        envelope = TaskEnvelope(
            attempt_id=f"attempt_{random_id(8)}",
            created_at=now(),
            subject=subject.model_copy(update={"background": news, "instructions": checked.instructions}),
            workspace=Workspace(
                repo=str(checked.repo.cwd),
                branch=workspace.branch,
                base_branch=checked.base.branch,
                base_commit=workspace.base_commit,
                head_commit=head,
                worktree_path=workspace.path,
                conflicts=await worktree.conflicts() if worktree else [],
            ),
            commit_policy=opening.commit_policy or task.commit_policy or "allowed",
            verification_gates=[VerificationGate.model_validate(line) for line in task.verify or []],
            message=opening.message,
            attachments=[
                AttachedFile(name=file["name"], mime_type=file["mimeType"], digest=digest(file["data"]))
                for file in opening.attachments
            ],
        )
        handle, handle_hash = new_run_handle()
        unprepared = None if workspace.prepared else setup["command"]
        files = call.plane.home.run(envelope.attempt_id)
        call.plane.home.work(task_id).create(files.directory)
        for number, file in enumerate(opening.attachments):
            await anyio.Path(files.attachment(number)).write_bytes(base64.b64decode(file["data"]))
        confinement = await briefing.confine(
            call, checked, Worktree.recorded(checked.repo, workspace), envelope.attempt_id
        )
        told = prompt.render(envelope, checked.runtime, known)
        launch = briefing.compose(
            call, checked, envelope, opening, told, unprepared, workspace.copied, handle, confinement
        )
        if opening.or_afresh:
            subject = envelope.subject.model_copy(update={"background": history})
            launch["freshPrompt"] = prompt.render(envelope.model_copy(update={"subject": subject}), checked.runtime)
        await _start_runner(call.plane.home, launch)
        await call.write(lambda tx: _record(tx, call, checked, envelope, launch, handle_hash, opening))
        call.plane.background.start_soon(supervise, call.plane, envelope.attempt_id)
    return {
        "taskId": task_id,
        "attemptId": envelope.attempt_id,
        "agent": checked.profile.name,
        "worktreePath": workspace.path,
    }


def _circumstances(tx: Tx, task_id: str, opening: Opening) -> tuple[Task, AnyRow | None, Json]:
    if opening.request_key is not None and (earlier := attempts.started_by(tx, opening.request_key)):
        raise Refusal(f"That `requestKey` has already started {earlier.id}.")
    task = startable(tx, task_id)
    return task, workspace_of(tx, task_id), setup_of(tx, task.repo or "")


async def _keep_up(call: Call, worktree: Worktree, checked: Plan, opening: Opening) -> bool:
    """A task with nothing left to merge goes on from where its base is now. Whether anything has changed."""
    changed, base = await syncing.recover(call, worktree), checked.base
    if opening.intent == "verify" and (conflicts := await worktree.conflicts()):
        raise Refusal(
            f"These conflicts are open: {listed(conflicts)}. Continue the task, or resolve and `git add` them yourself."
        )
    head = None if opening.intent in ("verify", "compact") else await worktree.repo.commit_at(worktree.ref)
    if head and head != base.commit and await worktree.repo.maybe("merge-base", head, base.commit) == head:
        with suppress(syncing.InTheWay):
            await syncing.take_in(call, worktree, head, base, fast_forward=True)
            return True
    return changed


async def _refuse_if_shared(call: Call, repo: Git, task_id: str) -> None:
    """An imported task may still be on the board that it came from, and two worktrees would undo each other's work."""
    place = await merging.checked_out_at(repo, branch_for(task_id))
    if place and not place.is_relative_to(call.plane.home.work(task_id).directory):
        raise Refusal(f"The task's branch is checked out in {place}. Finish there, or remove that worktree first.")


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


async def _start_runner(home: Home, launch: Launch) -> None:
    files = home.run(launch["attemptId"])
    await anyio.Path(files.key).write_bytes(encode({"key": random_id(32)}).strip())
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
    checked: Plan,
    envelope: TaskEnvelope,
    launch: Launch,
    handle_hash: str,
    opening: Opening,
) -> None:
    task, sealed, profile = board.find(tx, envelope.subject.id), envelope.sealed(), checked.profile
    ids = {"taskId": task.id, "attemptId": envelope.attempt_id, "provider": profile.provider}
    digests = {"taskEnvelopeDigest": sealed["digest"], "providerRuntimeManifestDigest": checked.runtime["digest"]}
    catalog = checked.tools.catalog(**ids, **digests, createdAt=envelope.created_at)
    manifest = LaunchManifest(
        attempt_id=envelope.attempt_id,
        task_envelope_digest=sealed["digest"],
        prompt_digest=digest(launch["prompt"]),
        agent=profile.name,
        provider=profile.provider,
        command=launch["command"],
        model=checked.model,
        sandbox=profile.sandbox,
        sandbox_backend=launch["sandbox"]["backend"] if launch["sandbox"] else None,
        setup=launch["setup"],
        client_directory=call.caller.cwd,
        path=launch["env"]["PATH"],
        environment_keys=sorted({*launch["env"], *launch["agentEnv"]}),
        shared_logins=sorted(launch["logins"]),
        role=profile.role,
        tool_catalog_digest=catalog["digest"],
        provider_runtime_manifest_digest=checked.runtime["digest"],
        credential_plan=checked.credential_plan,
        veritas_version=__version__,
    ).sealed()
    who = {"agent": profile.name, "provider": profile.provider}
    tx.run(
        insert(tables.attempts).values(status="running", stop_requested=False, last_sequence=0, spool_offset=0),
        id=envelope.attempt_id,
        task_id=task.id,
        parent_id=opening.parent_id,
        conversation=opening.record(envelope.created_at),
        request_key=opening.request_key,
        started=envelope.created_at,
        handle_hash=handle_hash,
        **who,
    )
    tx.run(
        insert(tables.launches),
        attempt_id=envelope.attempt_id,
        envelope=sealed,
        manifest=manifest,
        runtime=checked.runtime,
    )
    frozen = {"catalog": catalog, "definitions": checked.tools.definitions, "health": {}}
    tx.run(insert(tables.catalogs), attempt_id=envelope.attempt_id, **frozen)
    told = {**who, "intent": opening.intent, **digests, "launchManifestDigest": manifest["digest"]}
    journal.record_in_run(tx, envelope.attempt_id, "run.started", told)
    for entry in catalog["entries"]:
        if "error" in entry:
            told = {"serverId": entry["serverId"], "error": entry["error"]}
            journal.record_in_run(tx, envelope.attempt_id, "tool_server.degraded", told)
    if opening.intent != "compact":
        begun = task._replace(base_branch=envelope.workspace.base_branch, search_path=launch["env"]["PATH"])
        begun = begun if opening.intent == "verify" else checkpoints.resumed(begun)
        changing.run_began(tx, task, begun, profile.name, envelope.attempt_id)
