"""The end of a run: nothing left running, the work saved and committed, and the verdict recorded.

Every step is safe to repeat, since a crash may come between any two.
"""

import json
import logging
from dataclasses import dataclass
from functools import partial

import anyio
from sqlalchemy import select, update

from vk_control_plane.approvals import broker
from vk_control_plane.board import changing
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.context import Plane
from vk_control_plane.runs import attempts, spool, verdicts
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import Tx
from vk_control_plane.workspaces import changes, pointers
from vk_control_plane.workspaces.git import printable
from vk_control_plane.workspaces.worktrees import Worktree, repository_of, workspace_of
from vk_providers import agent_home, reaping
from vk_providers.agents import KNOWN
from vk_providers.runner.logins import SharedLogins
from vk_schemas import Refusal
from vk_schemas.envelope import TaskEnvelope
from vk_schemas.runner import Outcome
from vk_schemas.text import headline, one_line, visible
from vk_schemas.values import Json, now, present

log = logging.getLogger(__name__)

_FILES_SHOWN = 200
# They may hold a key, which a runner that was killed has left for the next agent to find.
_SETTINGS = {name for agent in KNOWN.values() for name in agent.settings_file}
_ENDS = {"tool.started": "tool.completed", "command.started": "command.completed"}
_CUT_OFF = {"status": "failed", "exitCode": None, "output": "The run ended with no result for this."}


@dataclass(frozen=True)
class Subject:
    """What a run is working on."""

    envelope: TaskEnvelope
    worktree: Worktree
    intent: str

    @classmethod
    def load(cls, tx: Tx, attempt_id: str) -> "Subject":
        envelope = attempts.envelope_of(tx, attempt_id)
        workspace = workspace_of(tx, envelope.subject.id)
        assert workspace
        worktree = Worktree.recorded(
            repository_of(board.find(tx, workspace.task_id, archived_too=True), workspace), workspace
        )
        return cls(envelope, worktree, attempts.intent_of(attempts.get(tx, attempt_id)))


async def close(plane: Plane, subject: Subject, if_lost: str) -> None:
    attempt_id = subject.envelope.attempt_id
    files = plane.home.run(attempt_id)
    await anyio.to_thread.run_sync(reaping.reap, attempt_id)
    work_files = plane.home.work(subject.envelope.subject.id)
    await anyio.to_thread.run_sync(
        pointers.reopen, plane.home.root, files.pointers, files.logins, work_files.agent_home
    )
    await anyio.to_thread.run_sync(SharedLogins.recover, work_files.agent_home, files.logins)
    await anyio.to_thread.run_sync(agent_home.clear, work_files.agent_home, _SETTINGS)
    await spool.catch_up(plane, attempt_id)
    await plane.store.write(lambda tx: broker.cancel(tx, attempt_id, "Its run has ended."))
    try:
        outcome: Outcome = json.loads(await anyio.Path(files.outcome).read_bytes())
    except (FileNotFoundError, ValueError):
        outcome = verdicts.lost(if_lost)
    try:
        if restored := await pointers.restore(subject.worktree.path, files.pointers):
            told = {"displaced": {printable(name): place for name, place in restored.items()}}
            await plane.store.write(lambda tx: journal.record_in_run(tx, attempt_id, "workspace.restored", told))
        work = verdicts.Work() if subject.intent == "compact" else await _save(subject, outcome)
    except (Refusal, OSError) as error:
        work = verdicts.Work(problem=f"The work could not be committed. {error}")
    unfinished = [] if outcome["status"] == "complete" else await plane.store.read(partial(_unfinished, attempt_id))
    await plane.store.write(lambda tx: _record(tx, subject.envelope, outcome, work, unfinished))
    for spent in (files.spool, files.outcome, files.socket, files.key, files.pointers, files.intents):
        await anyio.Path(spent).unlink(missing_ok=True)


def _unfinished(attempt_id: str, tx: Tx) -> list[Json]:
    """An event for each call and command that the run began and did not see to its end."""
    events, begun = tables.events, {}
    kinds = events.c.kind.in_([*_ENDS, *_ENDS.values()])
    story = select(events.c.kind, events.c.payload).where(events.c.attempt_id == attempt_id, kinds)
    with tx.each(story.order_by(events.c.sequence)) as rows:
        for kind, payload in rows:
            if (call := json.loads(payload)).get("toolCallId") and kind in _ENDS:
                about = {key: call[key] for key in ("toolCallId", "purpose", "command") if key in call}
                begun[call["toolCallId"]] = {"at": now(), "kind": _ENDS[kind], "payload": {**about, **_CUT_OFF}}
            else:
                begun.pop(call.get("toolCallId"), None)
    return list(begun.values())


async def _save(subject: Subject, outcome: Outcome) -> verdicts.Work:
    envelope, worktree = subject.envelope, subject.worktree
    place = envelope.workspace
    snapshot = outcome["snapshot"] or (await worktree.snapshot(f"{envelope.attempt_id}/end"))[1]
    commit = None
    if envelope.commit_policy == "forbidden":
        await worktree.set_branch(place.head_commit)  # any commit of the agent's own is kept by the snapshot
    else:
        summary = visible(outcome["summary"]) if outcome["status"] == "complete" else ""
        subject_line = headline(envelope.message) if envelope.message else envelope.subject.title
        trailers = f"Veritas-Task: {envelope.subject.id}\nVeritas-Attempt: {envelope.attempt_id}"
        commit = await worktree.commit(snapshot, "\n\n".join(filter(None, [one_line(subject_line), summary, trailers])))
    repo = worktree.repo
    fork = await changes.fork_point(repo, place.base_branch, commit or place.head_commit, place.base_commit)
    changed = [file["path"] for file in await changes.files(repo, fork, snapshot)]
    since = await changes.files(repo, snapshot, await worktree.tree()) if outcome["verification"] else []
    added = [file["path"] for file in since if file["status"] == "added"]
    return verdicts.Work(
        snapshot,
        commit,
        changed,
        submodule_edits=await worktree.submodule_edits(),
        altered=[file["path"] for file in since if file["status"] != "added"],
        copied=sorted(set(worktree.copied).intersection(changed)),
        leftovers=worktree.leftovers | await worktree.times(added),
    )


def _record(tx: Tx, envelope: TaskEnvelope, outcome: Outcome, work: verdicts.Work, unfinished: list[Json]) -> None:
    attempt = attempts.get(tx, envelope.attempt_id)
    if attempt.ended:
        return
    intent = attempts.intent_of(attempt)
    policy = "allowed" if intent == "compact" else envelope.commit_policy
    status, reason = verdicts.judge(outcome, work, policy, stop_requested=attempt.stop_requested, fault=attempt.reason)
    if unfinished:
        journal.append_to_run(tx, attempt.id, unfinished)
    summary = outcome["summary"]
    if intent == "verify":  # the work is still the last agent's
        last = attempts.last_with_agent(tx, attempt.task_id)
        summary, reason = last.result["summary"], reason or verdicts.caveat(last.status, last.reason, last.result)
    result = {
        "summary": summary,
        "verification": outcome["verification"],
        "changedFiles": work.changed[:_FILES_SHOWN],
        "changedFileCount": len(work.changed),
        "commit": work.commit,
        "snapshot": work.snapshot,
        "incomplete": bool(work.submodule_edits or work.altered or work.copied),
    }
    ending = update(tables.attempts).where(tables.attempts.c.id == attempt.id)
    tx.run(ending.values(status=status, reason=reason, ended=now(), result=result))
    if work.leftovers:
        workspace = update(tables.workspaces).where(tables.workspaces.c.task_id == attempt.task_id)
        tx.run(workspace.values(leftovers=work.leftovers))
    told = present(status=status, reason=reason, commit=work.commit, changedFileCount=len(work.changed))
    journal.record_in_run(tx, attempt.id, verdicts.EVENTS[status], told)
    task = board.find(tx, attempt.task_id, archived_too=True)
    if intent != "compact":
        changing.run_ended(tx, task, attempt.agent, attempt.id, status, reason)
    log.info("run ended", extra={"attemptId": attempt.id, "taskId": task.id, "status": status})
