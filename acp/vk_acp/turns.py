"""A prompt: it steers the run in progress or starts the next, and is answered when that run has been told whole."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path

from acp import RequestError
from vk_acp import commands, prompts, situating
from vk_acp.session import Session
from vk_acp.transcript import Page
from vk_control_plane.approvals import broker
from vk_control_plane.board import tasks as board
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.identity import enclosing_repository
from vk_control_plane.runs import attempts, orders
from vk_control_plane.runs.conversations import LifecycleRefusal
from vk_control_plane.store.database import AnyRow, Tx
from vk_schemas import Refusal
from vk_schemas.values import Json, present


async def take(session: Session, blocks: list[object], key: str) -> Json:
    """A prompt that is sent again with its key finds what it began."""
    call = session.editor.call
    if session.prompts.is_cancelled(key):  # before the last daemon went
        await cancel(session, [key])
    notice, session.notice = session.notice, ""
    await (session.say(notice) if notice else session.tell())
    attempt_id = await _found(session, key) or await _begin(session, blocks, key)
    session.prompts.placed(key)
    if attempt_id is None:
        return {"stopReason": "cancelled" if session.prompts.is_cancelled(key) or session.closed else "end_turn"}
    attempt = await call.read(lambda tx: attempts.get(tx, attempt_id))
    if await _cancelled_before_the_end(session, key, attempt):
        await interrupt(session, attempt_id)
        await session.until(partial(Page.is_past, attempt=attempt))
    return _answer(session, await call.read(lambda tx: attempts.get(tx, attempt_id)), session.prompts.is_cancelled(key))


async def _cancelled_before_the_end(session: Session, key: str, attempt: AnyRow) -> bool:
    await session.until(lambda page: session.prompts.is_cancelled(key) or page.is_past(attempt))
    return session.prompts.is_cancelled(key)


async def cancel(session: Session, keys: list[str]) -> None:
    """Each prompt sees to its own run, but for one that is waiting for its steer to be taken."""
    for key in keys:
        session.prompts.cancel(key)
    for order in await session.editor.call.read(lambda tx: [orders.find(tx, key) for key in keys]):
        if order and order.delivered is None:
            await interrupt(session, order.attempt_id)


async def interrupt(session: Session, attempt_id: str | None = None) -> None:
    action = {"id": session.task_id, "action": "interrupt", "attemptId": attempt_id}
    with suppress(Refusal):  # nothing is running
        await session.editor.perform("control_agent_conversation", session.cwd, **action)


def _answer(session: Session, run: AnyRow, cancelled: bool) -> Json:
    meta = {**session.page.place.meta(), "veritas/taskId": run.task_id, "veritas/status": run.status}
    meta |= present(**{"veritas/usage": run.usage})
    if cancelled or run.status == "interrupted" or not run.ended:
        return {"stopReason": "cancelled", "_meta": meta}
    if run.status == "failed":  # not `refusal`, which tells an editor to take the turn out of the thread
        raise RequestError(-32603, f"The run failed. {run.reason}", meta)
    return {"stopReason": "end_turn", "_meta": meta}


async def _found(session: Session, key: str) -> str | None:
    call = session.editor.call
    attempt, order = await call.read(lambda tx: (attempts.started_by(tx, key), orders.find(tx, key)))
    if attempt:
        return str(attempt.id)
    return order.attempt_id if order and await orders.fate(call, order.attempt_id, key, math.inf) else None


async def _begin(session: Session, blocks: list[object], key: str) -> str | None:
    """The attempt that has the prompt, if it needs one."""

    def read(tx: Tx) -> tuple[Task | None, AnyRow | None]:
        return board.exactly(tx, session.task_id), attempts.latest(tx, session.task_id)

    task, last = await session.editor.call.read(read)
    prompt = prompts.read(blocks, _checkouts(session.cwd, task))
    if command := commands.find(prompt.typed):
        return None if session.prompts.is_cancelled(key) else await command(session, key)
    prompt = await situating.situate(session, prompt, task)

    while not (session.closed or session.prompts.is_cancelled(key)):
        if last and not last.ended:
            if steered := await _steer(session, prompt, key, last):
                return steered
            await session.editor.call.write(partial(orders.hold, attempt_id=last.id, key=key, text=prompt.text))
            await _cancelled_before_the_end(session, key, last)
        elif not session.prompts.is_next(key):
            await session.until(lambda _: session.prompts.is_next(key) or session.prompts.is_cancelled(key))
        else:
            try:
                return await _start(session, prompt, key, task, last)
            except Refusal:
                newest = (await session.editor.call.read(read))[1]
                if not newest or (last and newest.id == last.id):  # or else another prompt got in first
                    raise
        task, last = await session.editor.call.read(read)
    return None


async def _steer(session: Session, prompt: prompts.Prompt, key: str, run: AnyRow) -> str | None:
    """What is typed while the agent waits for an answer is that answer."""
    waiting = await session.editor.call.read(lambda tx: broker.waiting(tx, run.id))
    if question := next((approval for approval in waiting if approval.action["kind"] == "question"), None):
        # First, or the prompt would answer the next question too if it were sent again.
        await session.editor.call.write(lambda tx: orders.note_delivered(tx, run.id, key))
        answer = {"approvalId": question.id, "decision": "approve", "note": prompt.text}
        await session.editor.perform("decide_approval", session.cwd, **answer)
        return str(run.id)
    if session.agent in (None, run.agent) and not prompt.files:
        with suppress(LifecycleRefusal):
            steer = {"id": run.task_id, "attemptId": run.id, "action": "steer", "message": prompt.text}
            await session.editor.perform("control_agent_conversation", session.cwd, **steer, requestKey=key)
    return await _found(session, key)


async def _start(session: Session, prompt: prompts.Prompt, key: str, task: Task | None, last: AnyRow | None) -> str:
    given = {"agent": session.agent, "attachments": prompt.files, "requestKey": key}
    if task:  # with no attempt yet, it may have been filed by this very prompt
        message = None if not last and task.description == prompt.text else prompt.text
        run = await session.editor.perform("continue_task", session.cwd, id=task.id, message=message, **given)
    else:
        run = await session.editor.perform(
            "run_prompt", session.cwd, prompt=prompt.text, taskId=session.task_id, **given
        )
    if session.agent == run.data["agent"]:
        session.agent = None  # from here on the task's last agent is the default
    return str(run.data["attemptId"])


def _checkouts(cwd: str, task: Task | None) -> list[str]:
    """The editor may know its folder by a symbolic link."""
    tops = [task.repo if task else None, enclosing_repository(Path(cwd)), situating.checkout_of(cwd)]
    return list(filter(None, tops))
