"""The operations on a run's conversation, each done by the agent itself or else refused."""

from typing import get_args

from pydantic import Field
from sqlalchemy import select

from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Name, OnTask
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.profiles import probing, runtime
from vk_control_plane.runs import attempts, conversations, launch, orders, planning
from vk_control_plane.runs.continuing import policy_for
from vk_control_plane.runs.control import FromEditor, Message
from vk_control_plane.runs.conversations import Action, LifecycleRefusal, Opening
from vk_control_plane.store import journal, tables
from vk_control_plane.store.database import AnyRow, Tx
from vk_schemas import Refusal
from vk_schemas.envelope import CommitPolicy
from vk_schemas.runner import Intent
from vk_schemas.values import Json

_DELIVERY = {
    True: "The agent has it.",
    None: "The agent will be given it as soon as it can take it.",
    False: "The agent's turn had ended. Use follow-up once the run is over.",
}


class ControlConversation(FromEditor, OnTask):
    action: Action
    source_attempt_id: Name | None = Field(None, description="To resume, follow up or fork. Default: the latest")
    attempt_id: Name | None = Field(None, description="For the other actions. Default: the latest")
    message: Message | None = None
    fork_turn_id: Name | None = None
    commit_policy: CommitPolicy | None = None


def _subject(tx: Tx, args: ControlConversation) -> tuple[AnyRow, Json | None]:
    """The attempt to act on, and its runtime manifest. A conversation can only go on from its end."""
    if len({args.source_attempt_id, args.attempt_id} - {None}) > 1:
        raise Refusal("`sourceAttemptId` and `attemptId` name different attempts. Give one of them.")
    attempt = attempts.find(tx, args.id, named := args.source_attempt_id or args.attempt_id)
    if not named and attempt.ended:
        attempt = attempts.last_with_agent(tx, attempt.task_id)
    if args.action not in ("steer", "interrupt"):
        attempt = attempts.end_of_conversation(tx, attempt)
    return attempt, attempts.runtime_of(tx, attempt.id)


def _require(agent: str, manifest: Json, *capabilities: str) -> None:
    for name in capabilities:
        if runtime.lacks(manifest, name):
            raise conversations.unsupported(agent, runtime.capability(manifest, name))


@operation("board", Role.AGENT, "write")
async def control_agent_conversation(call: Call, args: ControlConversation) -> Reply:
    """Act on an agent's own conversation. resume, follow-up and fork start an attempt, and need a `message`, as does
    steer. A refusal starts with its code, such as [unsupported]."""
    action = args.action
    if (action in ("resume", "follow-up", "fork", "steer")) != (args.message is not None):
        raise Refusal(f"{action} {'takes no' if args.message else 'needs a'} `message`.")
    if args.fork_turn_id is not None and action != "fork":
        raise Refusal("`forkTurnId` is only for fork.")
    attempt, manifest = await call.read(lambda tx: _subject(tx, args))
    needed = [f"run.{action}", *["run.fork-at-turn"] * (args.fork_turn_id is not None)]
    obstacle = conversations.obstacle(action, attempt.conversation or {}, running=not attempt.ended)
    if manifest and (obstacle or not attempt.ended or action == "archive"):  # a launch asks the agent as it is now
        _require(attempt.agent, manifest, *needed)
    if obstacle:
        raise LifecycleRefusal(obstacle)
    if not manifest and action not in ("interrupt", "close"):
        raise LifecycleRefusal("unsupported", "An earlier Veritas started this run, which takes no order but to stop.")

    if action == "steer" or (action == "compact" and not attempt.ended):
        delivered = await orders.give(call, attempt.id, action, args.message or "", args.request_key)
        note = "It will compact when its turn ends." if delivered and action == "compact" else _DELIVERY[delivered]
        return await _outcome(call, action, attempt, bool(delivered), note)
    if action == "interrupt" or action == "archive" or action == "close":
        return await _end(call, action, attempt)
    return await _take_up(call, args, action, attempt, needed)


async def _take_up(call: Call, args: ControlConversation, intent: Intent, source: AnyRow, needed: list[str]) -> Reply:
    task, policy = await call.read(lambda tx: (task := planning.startable(tx, args.id), policy_for(tx, task)))
    checked = await planning.plan(call, source.agent, task)
    if checked.profile.provider != source.provider:
        why = f"The profile {source.agent} is no longer {source.provider}, which has it. Use continue_task."
        raise LifecycleRefusal("no_conversation", why)
    _require(source.agent, checked.runtime, *needed)
    continues = conversations.continuation(source.conversation, args.fork_turn_id)
    policy = args.commit_policy or policy
    opening = Opening(intent, args.message, args.files, source.id, continues, policy, args.request_key)
    run = await launch.start(call, task.id, checked, opening)

    def read(tx: Tx) -> Json:
        attempt = attempts.get(tx, run["attemptId"])
        documents = tx.one(select(tables.launches).where(tables.launches.c.attempt_id == attempt.id))
        return {
            "status": attempt.status,
            "startedAt": attempt.started,
            "provider": attempt.provider,
            "conversation": conversations.view(attempt.conversation),
            "controls": {name: not runtime.lacks(checked.runtime, f"run.{name}") for name in get_args(Action)},
            "providerRuntimeManifest": documents.runtime,
            "taskEnvelope": documents.envelope,
            "runLaunchManifest": documents.manifest,
        }

    said = {
        "action": intent,
        "delivered": True,
        "note": "It runs as a new attempt. Follow it with get_run and its `attemptId`.",
    }
    return Reply({**said, **run, **await call.read(read)})


async def _end(call: Call, action: Action, attempt: AnyRow) -> Reply:
    state = {"interrupt": "interrupted", "archive": "archived", "close": "closed"}[action]

    def note_it(tx: Tx) -> None:
        if action != "interrupt":
            attempts.end_conversations(tx, attempts.in_conversation(tx, attempts.get(tx, attempt.id)), state)
        journal.record_in_run(tx, attempt.id, f"conversation.{state}", {"actor": tx.actor})

    def stop(tx: Tx) -> None:
        if action != "archive":
            note_it(tx)
        orders.request_stop(tx, attempt.id)

    if (attempt.conversation or {}).get("state") in (state, "archived"):
        return await _outcome(call, action, attempt, True, f"It is already {attempt.conversation['state']}.")
    await call.write(stop)
    attempt = await orders.await_end(call, attempt.id)
    if action == "archive":
        async with call.plane.lock(attempt.task_id):
            await call.read(lambda tx: board.refuse_during_run(tx, attempt.task_id))
            if obstacle := conversations.obstacle(action, attempt.conversation, running=False):
                raise LifecycleRefusal(obstacle)
            agent = await probing.find(call, attempt.agent, needs_login=False)
            await agent.archive(call.plane.home.work(attempt.task_id), conversations.continuation(attempt.conversation))
            await call.write(note_it)
    return await _outcome(call, action, attempt, True, f"It is {state}. The work so far is kept.")


async def _outcome(call: Call, action: Action, attempt: AnyRow, delivered: bool, note: str) -> Reply:
    record = (await call.read(lambda tx: attempts.get(tx, attempt.id))).conversation or {}
    about = {"action": action, "taskId": attempt.task_id, "attemptId": attempt.id}
    return Reply({**about, "delivered": delivered, "note": note, "conversation": conversations.view(record)})
