"""Follows a run to its end, and puts its approvals to the person at the terminal."""

import re
import shlex
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

from vk_cli.client import Typed, call, call_with
from vk_cli.options import pairs
from vk_cli.timeline import Timeline
from vk_schemas import Refusal
from vk_schemas.limits import PAGE_ROWS, WAIT_SECONDS
from vk_schemas.values import Json

_ANSWERS = {
    "y": "approve",
    "yes": "approve",
    "a": "approve_for_run",
    "always": "approve_for_run",
    "n": "reject",
    "no": "reject",
}
_PROMPT = "Allow it? y: yes / a: yes, for the rest of this run / n [NOTE]: no > "
_QUESTION_PROMPT = "Your answer (TEXT, or FIELD=VALUE ...), or - to decline > "


def answer_question(approval_id: str, words: list[str]) -> Json:
    """Words that are not all FIELD=VALUE are one text, for the one field that is needed."""
    known = call("get_approval", approvalId=approval_id).get("form", {}).get("properties")
    if known is None:
        raise Refusal(f"{approval_id} is no question. Approve or reject it.")
    if all(re.match(r"\w+=" if len(known) > 1 else re.escape(f"{min(known, default='')}="), word) for word in words):
        return dict(call("decide_approval", approvalId=approval_id, decision="approve", answer=pairs(words, "A field")))
    return dict(call("decide_approval", approvalId=approval_id, decision="approve", note=" ".join(words)))


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


class Follower:
    """Can be interrupted, and carries on from where it was."""

    def __init__(self, task_id: str, attempt_id: str | None, on_event: Callable[[Json], None]) -> None:
        self.run = {"id": task_id, "attemptId": attempt_id}
        self._on_event = on_event
        self._cursor = 0
        self.pending: list[str] = []

    def advance(self, *, wait: bool, until_typed: bool = False) -> Json:
        """Take the next page of events."""
        options = {"afterSequence": self._cursor, "limit": PAGE_ROWS, "waitSeconds": WAIT_SECONDS if wait else 0}
        page: Json = call_with("get_run_events", {**self.run, **options}, until_typed=until_typed)
        self.run["attemptId"] = page["attemptId"]
        for event in page["events"]:
            self._cursor = event["sequence"]
            if event["kind"] == "approval.requested":
                self.pending.append(event["payload"]["approvalId"])
            elif event["kind"] == "approval.resolved":
                self.pending.remove(event["payload"]["approvalId"])
            self._on_event(event)
        return page


class Attendant:
    """Stays with a run until it ends."""

    def __init__(self, follower: Follower, timeline: Timeline, *, prompt: bool) -> None:
        self._follower = follower
        self._timeline = timeline
        self._prompt = prompt
        self._shown: dict[str, Json] = {}

    def attend(self) -> Json:
        follower, asking, wait = self._follower, None, False  # after an interruption, an approval may be waiting
        while True:
            try:
                page = follower.advance(wait=wait, until_typed=asking is not None)
            except Typed:
                assert asking
                asking = None if self._answer(asking, sys.stdin.readline()) else asking
                continue
            wait = True
            if page["hasMore"]:
                continue
            if page["ended"]:
                return dict(call("get_run", **follower.run))
            if asking not in follower.pending:  # it may have been decided somewhere else
                asking = self._present()

    def _present(self) -> str | None:
        """Show what is waiting. Returns the approval that the person has been asked about, if any."""
        for approval_id in self._follower.pending:
            if self._prompt or approval_id not in self._shown:
                approval = self._shown[approval_id] = call("get_approval", approvalId=approval_id)
                self._timeline.line(f"\n{approval['review']}", fg="yellow")
                if self._prompt:
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a key pressed earlier is no answer to this
                    self._ask(approval_id)
                    return approval_id
                self.undecided(approval_id)
        return None

    def _ask(self, approval_id: str) -> None:
        self._timeline.prompt(_QUESTION_PROMPT if "form" in self._shown[approval_id] else _PROMPT)

    def undecided(self, approval_id: str) -> None:
        how = f"answer {approval_id} TEXT" if "form" in self._shown[approval_id] else f"approve {approval_id}"
        self._timeline.line(f"Waiting. Decide it with `vk approvals {how}`, or `reject`.", bold=True)

    def _answer(self, approval_id: str, line: str) -> bool:
        """Whether that settles the question."""
        self._timeline.answered()
        if not line:  # the terminal has gone, or Ctrl-D
            self._prompt = False
            self.undecided(approval_id)
            return True
        try:
            if (_reply if "form" in self._shown[approval_id] else _decide)(approval_id, line.strip()):
                return True
        except Refusal as refusal:
            self._timeline.line(str(refusal), fg="red")
        self._ask(approval_id)
        return False


def _decide(approval_id: str, line: str) -> bool:
    word, _, note = line.partition(" ")
    decision = _ANSWERS.get(word.lower().rstrip(",:."))
    if decision is None or (note and decision != "reject"):  # "a moment, please" is not consent
        return False
    return bool(call("decide_approval", approvalId=approval_id, decision=decision, note=note))


def _reply(approval_id: str, line: str) -> bool:
    if line == "-":
        return _decide(approval_id, "no")
    words = [line]
    with suppress(ValueError):
        split = shlex.split(line)
        words = split if all("=" in word for word in split) else words
    return bool(line and answer_question(approval_id, words))
