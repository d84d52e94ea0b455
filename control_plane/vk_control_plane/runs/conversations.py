"""`conversation-lifecycle/v1`: an attempt's record of its conversation, and what may be done with that. Pure."""

from dataclasses import dataclass, field
from typing import Literal

from vk_schemas import Refusal
from vk_schemas.envelope import CommitPolicy
from vk_schemas.runner import Attachment, Continuation, Intent
from vk_schemas.values import Json, present

Action = Literal["resume", "follow-up", "fork", "steer", "interrupt", "compact", "archive", "close"]
Code = Literal["unsupported", "not_running", "still_running", "no_conversation", "conversation_ended"]

# What each action needs: its attempt to be running (or not, or either), and the agent to have saved a conversation.
_NEEDS: dict[Action, tuple[bool | None, bool]] = {
    "resume": (False, True),
    "follow-up": (False, True),
    "fork": (False, True),
    "steer": (True, False),
    "interrupt": (True, False),
    "compact": (None, True),
    "archive": (None, True),
    "close": (None, False),
}
_OPENED = {"conversation.started", "conversation.resumed", "conversation.followed-up", "conversation.forked"}
_POSTURES = ((0.9, "critical"), (0.75, "nearing-limit"), (0.0, "healthy"))
_CARRY_ON = "continue_task, or `vk continue`, carries on in the same worktree with a brief of what has happened."
_WHY: dict[Code, str] = {
    "not_running": "That attempt has ended. To say more to the agent, use follow-up.",
    "still_running": "That attempt is still running. Steer or interrupt it, or wait for it with get_run.",
    "no_conversation": f"The agent saved no conversation in that attempt. {_CARRY_ON}",
    "conversation_ended": f"That conversation has been archived or closed. {_CARRY_ON}",
}


class LifecycleRefusal(Refusal):
    """Its message starts with a code, for programs."""

    def __init__(self, code: Code, why: str | None = None) -> None:
        super().__init__(f"[{code}] {why or _WHY[code]}")


@dataclass(frozen=True)
class Opening:
    """How an attempt begins."""

    intent: Intent = "fresh"
    message: str | None = None
    attachments: list[Attachment] = field(default_factory=list)
    parent_id: str | None = None  # the attempt whose conversation it continues, if it continues one
    continues: Continuation | None = None
    commit_policy: CommitPolicy | None = None
    request_key: str | None = None
    or_afresh: bool = False  # a new conversation will do, if the agent has lost the one that it continues

    def record(self, at: str) -> Json:
        earlier = self.continues
        return present(
            mode="fork" if self.intent == "fork" else "resume" if earlier else "fresh",
            intent=self.intent,
            parentAttemptId=self.parent_id if earlier else None,
            parentConversationId=earlier and earlier["id"],
            forkTurnId=earlier and earlier["turnId"],
            totals=earlier and earlier["totals"],
            state="active",
            createdAt=at,
            updatedAt=at,
        )


def obstacle(action: Action, record: Json, *, running: bool) -> Code | None:
    must_run, needs_saved = _NEEDS[action]
    if must_run not in (None, running):
        return "still_running" if running else "not_running"
    if record.get("state") in ("archived", "closed") and action not in ("close", "interrupt"):
        return None if (action, record["state"]) == ("archive", "archived") else "conversation_ended"
    return "no_conversation" if needs_saved and not running and "conversationId" not in record else None


def unsupported(agent: str, evidence: Json) -> LifecycleRefusal:
    instead = {
        "run.steer": "Wait for the run to end, or interrupt it, and then continue the task.",
        "run.archive": "Close the conversation instead.",
        "run.fork-at-turn": "Leave out `forkTurnId`.",
    }
    why = f"{agent} lacks `{evidence['id']}`. {evidence['reason']} {instead.get(evidence['id'], _CARRY_ON)}"
    return LifecycleRefusal("unsupported", why)


def continuation(record: Json, turn_id: str | None = None) -> Continuation:
    return {"id": record["conversationId"], "turnId": turn_id, "totals": record.get("totals", {})}


def after(record: Json, event: Json) -> Json:
    """The record once a runner's event has happened; the same object if that changes nothing."""
    at, payload = event["at"], event["payload"]
    match event["kind"]:
        case kind if kind in _OPENED:
            news = present(
                conversationId=payload["sessionId"], **{k: payload.get(k) for k in ("model", "providerVersion")}
            )
        case "conversation.lost":
            news = {"mode": "fresh", "intent": "fresh", "totals": {}}
        case "conversation.turn":
            news = {"currentTurnId": payload["turnId"]}
        case "conversation.compacted" if record["state"] == "active":
            news = {"state": "compacted", "compactedAt": at}
        case "usage.updated":
            news = present(
                context=payload.get("context"), totals={**record.get("totals", {}), **payload.get("totals", {})}
            )
        case _:
            return record
    return {**record, **news, "updatedAt": at}


def view(record: Json) -> Json:
    window: Json = {**record.get("context", {}), "posture": "unknown", "measuredAt": record.get("updatedAt")}
    if (limit := window.get("limitTokens")) and (used := window.get("usedTokens")) is not None:
        posture = next((name for share, name in _POSTURES if used >= share * limit), "unknown")
        window |= {"remainingTokens": max(limit - used, 0), "utilization": round(used / limit, 4), "posture": posture}
    shown = {key: value for key, value in record.items() if key not in ("context", "totals")}
    return {"schemaVersion": "conversation-lifecycle/v1", **shown, "contextWindow": present(**window)}
