"""A run's events as ACP updates. Each stands alone, so a replay from any point tells the same story. Pure.

What Veritas has to say of a run is shown as tool calls, which leaves the agent's own words exactly as they were.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from vk_acp import content
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, compact, present

_TITLE_CHARS = 300
_COUNTS = range(2**63)
_VERBS = {"read": "Read", "edit": "Edit", "network": "Fetch"}
_NEXT_STEPS = "The work is in a worktree of its own. `/diff` shows it, and `/merge` brings it into your checkout."


@dataclass(frozen=True)
class Projection:
    """Of one attempt."""

    attempt_id: str
    worktree: str
    is_first: bool
    earlier_cost: float

    def call_id(self, given: object) -> str:
        """Agents may number their calls from the start in each process, and must not take over one of our own."""
        plain = self.is_first and isinstance(given, str) and not given.startswith(("runapproval_", "attempt_"))
        return str(given) if plain else f"{self.attempt_id}:{given}"

    def card_of(self, approval_id: str, call_id: object) -> str:
        """Where an approval is shown: on the call that it is about, or else on its own."""
        return approval_id if call_id is None else self.call_id(call_id)

    def updates(self, kind: str, payload: Json, sequence: int) -> Iterator[Json]:
        match kind, payload:
            case "message.delta", {"text": str(text)}:
                yield content.chunk("agent_message", text)
            case "reasoning.delta", {"text": str(text)}:
                yield content.chunk("agent_thought", text)
            case "message.operator" | "conversation.steered", {"text": str(text)}:
                yield content.chunk("user_message", text)
            case "tool.started", {"toolCallId": call_id}:
                yield _call(self.call_id(call_id), status=_unfinished(payload), **self._begun(payload))
            case "tool.updated", {"toolCallId": call_id}:
                diffs = content.diffs(payload.get("diffs")) or None
                yield _change(self.call_id(call_id), status=_unfinished(payload), content=diffs, **_described(payload))
            case "tool.completed", {"toolCallId": call_id}:
                yield _change(self.call_id(call_id), **_ended(payload))
            case "command.started", {"purpose": purpose, "command": line}:
                title, call_id = _title(f"{purpose}: {line}"), self.call_id(payload.get("toolCallId", line))
                yield _call(call_id, title=title, kind="execute", status="in_progress", rawInput={"command": line})
            case "command.completed", {"command": line, "exitCode": code}:
                ended = _ended({**payload, "status": "completed" if code == 0 else "failed"})
                yield _change(self.call_id(payload.get("toolCallId", line)), **ended)
            case "approval.requested" | "approval.resolved", _:
                yield from self._approval(payload)
            case "progress", {"plan": steps}:
                yield content.plan(steps)
            case "usage.updated", {"context": {"usedTokens": int(used), "limitTokens": int(size)}} if (
                used in _COUNTS and size in _COUNTS
            ):
                cost = payload.get("costUsd")
                spent = None if cost is None else {"amount": round(self.earlier_cost + cost, 10), "currency": "USD"}
                yield present(sessionUpdate="usage_update", used=int(used), size=int(size), cost=spent)
            case ("progress", {"text": str(text)}) | ("run.error" | "tool_server.degraded", {"error": str(text)}):
                yield self._remark(sequence, text, failed=kind != "progress")
            case "conversation.lost", {"error": why}:
                yield self._remark(
                    sequence, "The agent had lost its conversation, and was briefed", content.fenced(why)
                )
            case "conversation.compacted", _:
                yield self._remark(sequence, "The conversation was compacted")
            case "run.completed" | "run.failed" | "run.interrupted", _:
                yield from self._ending(payload, sequence)

    def _begun(self, call: Json) -> Json:
        summary, verb = str(call.get("summary", "Tool")), _VERBS.get(str(call.get("kind")))
        title = f"{verb} {summary.replace(f'{self.worktree}/', '')}" if verb else summary
        places = content.locations(call.get("locations") or [{"path": path} for path in call.get("paths", [])])
        return present(
            title=_title(call.get("title") or title),
            kind=content.kind(call.get("kind"), call.get("toolKind")),
            rawInput=call.get("input"),
            locations=places or None,
            content=content.diffs(call.get("diffs")) or None,
        )

    def _approval(self, told: Json) -> Iterator[Json]:
        card, linked = self.card_of(told["approvalId"], told.get("toolCallId")), "toolCallId" in told
        match told.get("status"):
            case None if linked:
                yield _change(card, status="pending")
            case None:
                asking = "Question" if told["actionClass"] == "elicitation" else "Approval"
                yield _call(card, title=_title(f"{asking}: {told['action']}"), kind="other", status="pending")
            case "approved":
                answer = [content.note(content.fenced(compact(told["answer"])))] if "answer" in told else None
                yield _change(card, status="in_progress" if linked else "completed", content=answer)
            case "cancelled" if linked:
                pass  # the call's own end follows, or has come already
            case status:
                why = f"{status.capitalize()}. {told.get('note', '')}".strip()
                yield _change(card, status="failed", content=[content.note(content.fenced(why))])

    def _ending(self, run: Json, sequence: int) -> Iterator[Json]:
        status, reason, changed = run["status"], run.get("reason"), run.get("changedFileCount", 0)
        if status == "failed":
            yield content.chunk("agent_message", f"\n\nThe run failed.\n\n{content.fenced(reason or '')}\n")
        if changed or (reason and status != "failed"):
            title = f"Run {status}: {changed} file{'s' * (changed != 1)} changed"
            said = [content.fenced(reason)] if reason and status != "failed" else []
            details = "\n\n".join(said + [_NEXT_STEPS] * bool(changed))
            yield self._remark(sequence, title, details, failed=status != "complete")

    def _remark(self, sequence: int, title: str, details: str = "", *, failed: bool = False) -> Json:
        status, shown = "failed" if failed else "completed", [content.note(details)] if details else None
        return _call(f"{self.attempt_id}#{sequence}", title=_title(title), kind="other", status=status, content=shown)


def _ended(call: Json) -> Json:
    output = call.get("output", "")
    said = output if isinstance(output, str) else compact(output)
    notes = [content.note(said if call.get("markdown") else content.fenced(said))] if said else []
    return present(
        status="completed" if call.get("status") == "completed" else "failed",
        **_described(call),
        content=[*content.diffs(call.get("diffs")), *notes],
        rawOutput=output or None,
    )


def _unfinished(call: Json) -> str:
    return "pending" if call.get("status") == "pending" else "in_progress"


def _described(call: Json) -> Json:
    """What an agent may have changed its account of."""
    return present(
        title=_title(call["title"]) if "title" in call else None,
        kind=content.kind(None, call["toolKind"]) if "toolKind" in call else None,
        locations=content.locations(call.get("locations")) or None,
        rawInput=call.get("input"),
    )


def _title(text: object) -> str:
    return one_line(clip(str(text), _TITLE_CHARS))


def _call(call_id: str, **fields: object) -> Json:
    return present(sessionUpdate="tool_call", toolCallId=call_id, **fields)


def _change(call_id: str, **fields: object) -> Json:
    return present(sessionUpdate="tool_call_update", toolCallId=call_id, **fields)
