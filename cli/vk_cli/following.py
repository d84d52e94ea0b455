"""Follows a run to its end, and puts its approvals to the person at the terminal."""

import sys
import termios
from collections.abc import Callable

from vk_cli.client import Typed, call, call_with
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
        self._shown: set[str] = set()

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
                self._shown.add(approval_id)
                self._timeline.line(f"\n{call('get_approval', approvalId=approval_id)['review']}", fg="yellow")
                if self._prompt:
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a key pressed earlier is no answer to this
                    self._timeline.prompt(_PROMPT)
                    return approval_id
                self.undecided(approval_id)
        return None

    def undecided(self, approval_id: str) -> None:
        self._timeline.line(f"Waiting. Decide it with `vk approvals approve {approval_id}`, or `reject`.", bold=True)

    def _answer(self, approval_id: str, line: str) -> bool:
        """Whether that settles the question."""
        self._timeline.answered()
        word, _, note = line.strip().partition(" ")
        decision = _ANSWERS.get(word.lower().rstrip(",:."))
        if not line:  # the terminal has gone, or Ctrl-D
            self._prompt = False
            self.undecided(approval_id)
        elif decision is None or (note and decision != "reject"):  # "a moment, please" is not consent
            self._timeline.prompt(_PROMPT)
            return False
        else:
            try:
                call("decide_approval", approvalId=approval_id, decision=decision, note=note)
            except Refusal as refusal:
                self._timeline.line(str(refusal), fg="red")
                self._timeline.prompt(_PROMPT)
                return False
        return True
