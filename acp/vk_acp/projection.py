"""A run's events as ACP updates. Each stands alone, so a replay from any point tells the same story. Pure.

What Veritas has to say of a run is shown as tool calls, which leaves the agent's own words exactly as they were.
"""

import posixpath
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
    head_commit: str  # that it began from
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
            case _, {"toolCallId": call_id, "underReview": True}:  # the agent could pass it off as something else
                if kind == "tool.completed":
                    yield _change(self.call_id(call_id), status=self._ended(payload)["status"])
            case "tool.started", {"toolCallId": call_id}:
                yield _call(self.call_id(call_id), status=_unfinished(payload), **self._begun(payload))
            case "tool.updated", {"toolCallId": call_id}:
                diffs = self._diffs(payload.get("diffs")) or None
                yield _change(
                    self.call_id(call_id), status=_unfinished(payload), content=diffs, **self._described(payload)
                )
            case "tool.completed", {"toolCallId": call_id}:
                yield _change(self.call_id(call_id), **self._ended(payload))
            case "command.started", {"purpose": purpose, "command": line}:
                title, call_id = _title(f"{purpose}: {line}"), self.call_id(payload.get("toolCallId", line))
                yield _call(call_id, title=title, kind="execute", status="in_progress", rawInput={"command": line})
            case "command.completed", {"command": line, "exitCode": code}:
                ended = self._ended({**payload, "status": "completed" if code == 0 else "failed"})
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
                yield self.remark(sequence, text, failed=kind != "progress")
            case "conversation.lost", {"error": why}:
                yield self.remark(sequence, "The agent had lost its conversation, and was briefed", content.fenced(why))
            case "conversation.compacted", _:
                yield self.remark(sequence, "The conversation was compacted")
            case "run.completed" | "run.failed" | "run.interrupted", _:
                yield from self._ending(payload, sequence)

    def _begun(self, call: Json) -> Json:
        summary, verb = str(call.get("summary", "Tool")), _VERBS.get(str(call.get("kind")))
        title = f"{verb} {summary.replace(f'{self.worktree}/', '')}" if verb else summary
        places = self._locations(call.get("locations") or [{"path": path} for path in call.get("paths", [])])
        return present(
            title=_title(call.get("title") or title),
            kind=content.kind(call.get("kind"), call.get("toolKind")),
            rawInput=call.get("input"),
            locations=places or None,
            content=self._diffs(call.get("diffs")) or None,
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
        status, reason = run["status"], run.get("reason")
        changed = run.get("changedFileCount", 0) if run.get("commit") != self.head_commit else 0
        if status == "failed":
            yield content.chunk("agent_message", f"\n\nThe run failed.\n\n{content.fenced(reason or '')}\n")
        elif changed or reason:
            counted = f"The task has changed {changed} file{'s' * (changed != 1)}"
            details = [*([content.fenced(reason)] if reason else []), *[_NEXT_STEPS] * bool(changed)]
            yield self.remark(sequence, reason or counted, "\n\n".join(details), failed=status != "complete")

    def remark(self, sequence: int, title: str, details: str = "", *, failed: bool = False) -> Json:
        status, shown = "failed" if failed else "completed", [content.note(details)] if details else None
        return _call(f"{self.attempt_id}#{sequence}", title=_title(title), kind="other", status=status, content=shown)

    def _ended(self, call: Json) -> Json:
        output = call.get("output", "")
        said = output if isinstance(output, str) else compact(output)
        notes = [content.note(said if call.get("markdown") else content.fenced(said))] if said else []
        return present(
            status="completed" if call.get("status") == "completed" else "failed",
            **self._described(call),
            content=[*self._diffs(call.get("diffs")), *notes],
            rawOutput=output or None,
        )

    def _described(self, call: Json) -> Json:
        """What an agent may have changed its account of."""
        return present(
            title=_title(call["title"]) if "title" in call else None,
            kind=content.kind(None, call["toolKind"]) if "toolKind" in call else None,
            locations=self._locations(call.get("locations")) or None,
            rawInput=call.get("input"),
        )

    def _diffs(self, given: object) -> list[Json]:
        return self._anchored(content.diffs(given))

    def _locations(self, given: object) -> list[Json]:
        return self._anchored(content.locations(given))

    def _anchored(self, items: list[Json]) -> list[Json]:
        """An editor would look for a relative path in the user's checkout."""
        return [{**item, "path": posixpath.join(self.worktree, item["path"])} for item in items]


def _unfinished(call: Json) -> str:
    return "pending" if call.get("status") == "pending" else "in_progress"


def _title(text: object) -> str:
    return one_line(clip(str(text), _TITLE_CHARS))


def _call(call_id: str, **fields: object) -> Json:
    return present(sessionUpdate="tool_call", toolCallId=call_id, **fields)


def _change(call_id: str, **fields: object) -> Json:
    return present(sessionUpdate="tool_call_update", toolCallId=call_id, **fields)
