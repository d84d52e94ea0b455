"""What an adapter may do: record events, and ask whether an action is allowed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import anyio

from vk_providers.home import Home
from vk_providers.redaction import Redactor, may_be_secret, secrets_in
from vk_providers.runner.link import Link
from vk_providers.runner.logins import SharedLogins
from vk_providers.runner.spool import Spool
from vk_providers.runner.workspace import copied_secrets
from vk_schemas.limits import ACTION_BYTES, RUN_OUTPUT_BYTES
from vk_schemas.runner import Action, Decision, Launch, Permission
from vk_schemas.text import clip
from vk_schemas.values import Json, compact, fingerprint, present

_COMMENTARY = {"description", "reason", "timeout"}  # arguments that do not change what a command does


def _secrets_of(launch: Launch, worktree: Path) -> Iterator[str]:
    yield from secrets_in({**launch["env"], **launch["agentEnv"], "settings": launch["settings"]})
    yield from filter(may_be_secret, (launch["env"].get(name, "") for name in launch["passed"]))
    yield from copied_secrets(launch, worktree)


class RunHost:
    def __init__(self, home: Home, launch: Launch, link: Link) -> None:
        work = home.work(launch["taskId"])
        self.worktree: Path = work.worktree
        self.work = work
        secrets = list(_secrets_of(launch, work.worktree))
        self.redactor = Redactor(secrets)
        self._for_review = Redactor(secrets, key_blocks=False)
        self.logins = SharedLogins(work.agent_home, launch["logins"], home.run(launch["attemptId"]).logins)
        self._link = link
        self._written = anyio.Event()
        self._numbers = count(1)
        self._under_review: list[str] = []  # the calls that open requests are about
        self.spool = Spool(home.run(launch["attemptId"]), self.redactor, lambda: self._written.set())
        self.used_tools = False
        self.last_chunk = ""  # not redacted
        self.rejection: Decision | None = None  # set while a rejected request is the last thing that the agent did
        self.sync_logins()

    def emit(self, kind: str, payload: Json) -> None:
        if "toolCallId" in payload and self._name(payload["toolCallId"]) in self._under_review:
            payload = {**payload, "underReview": True}  # so that no editor shows it in place of what was asked
        if kind == "tool.started":
            self.used_tools, self.rejection, self.last_chunk = True, None, ""
        self.sync_logins()
        self.spool.emit(kind, payload)

    def stream(self, kind: str, text: str) -> None:
        if kind == "message.delta" and text.strip():
            self.rejection, self.last_chunk = None, text
        self.spool.stream(kind, text)

    async def permit(self, action: Action, call_id: str | None = None) -> Decision:
        if self._link.stop_requested.is_set():
            return {"outcome": "cancelled"}
        shown: Action = self._for_review.value({**action, **present(toolCallId=call_id)})
        subject: object = [action["kind"], action["paths"]]
        if action["kind"] in ("read", "edit") and action["paths"]:
            if len(arguments := compact(shown["input"])) > ACTION_BYTES // 8:
                shown["input"] = {"preview": clip(arguments, ACTION_BYTES // 8)}
        else:
            ignored = _COMMENTARY if action["kind"] == "shell" else ()
            subject = {**action, "input": {key: item for key, item in action["input"].items() if key not in ignored}}

        decision: Decision
        if len(encoded := compact(shown).encode(errors="replace")) > ACTION_BYTES:
            decision = {"outcome": "rejected", "rule": f"A request over {ACTION_BYTES} bytes is too long to review."}
        else:
            shown = json.loads(encoded)  # without lone surrogates, which could not be stored
            self.spool.end_message()
            self.spool.flush()
            permission = Permission(action=shown, actionHash=fingerprint(action), subjectHash=fingerprint(subject))
            with self._reviewing(call_id):
                decision = await self._link.ask({"id": f"permission-{next(self._numbers)}", "permission": permission})
            self.sync_logins()  # the user's may have been refreshed during the wait
        if "rule" in decision:
            self.emit("policy.decided", {"action": clip(shown["summary"], 1000), **decision})
        if decision["outcome"] == "rejected":
            self.rejection = decision
        elif decision["outcome"] == "cancelled":  # only a stop does that, and the order itself may be a moment behind
            self._link.stop_requested.set()
        return decision

    def _name(self, call_id: object) -> str:
        """As the journal will have it."""
        return self.redactor.text(str(call_id)).encode(errors="replace").decode()

    @contextmanager
    def _reviewing(self, call_id: str | None) -> Iterator[None]:
        self._under_review.append(call := "" if call_id is None else self._name(call_id))
        try:
            yield
        finally:
            self._under_review.remove(call)

    def sync_logins(self) -> None:
        if secrets := self.logins.sync():
            self.redactor.learn(secrets)
            self._for_review.learn(secrets)

    async def publish(self) -> None:
        """Write the spool out whenever it has grown. Returns if the run has said more than we keep."""
        while self.spool.bytes_written <= RUN_OUTPUT_BYTES:
            await self._written.wait()
            self._written = anyio.Event()
            self.spool.flush()
            self._link.notify()
