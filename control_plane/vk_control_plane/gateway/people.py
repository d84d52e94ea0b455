"""Waiting for a person, without the caller's client giving up."""

import math
from contextlib import suppress
from functools import partial

import anyio

from vk_control_plane.approvals import broker, questions
from vk_control_plane.gateway import calls
from vk_control_plane.gateway.ledger import Ledger
from vk_control_plane.policy.gate import Bounds
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Store, Tx
from vk_control_plane.upstreams.session import Progress
from vk_providers.redaction import Redactor
from vk_schemas import Refusal, limits
from vk_schemas.runner import Permission
from vk_schemas.values import Json, compact, random_id

FROM_SERVER = "elicitation-"  # how the request ids of servers' questions start

_BEAT_SECONDS = 2


class People:
    def __init__(self, store: Store, ledger: Ledger, attempt_id: str, bounds: Bounds, redactor: Redactor) -> None:
        self._store = store
        self._ledger = ledger
        self._attempt_id = attempt_id
        self._bounds = bounds
        self._redactor = redactor

    async def wait(self, request_id: str, progress: Progress | None, patience: float | None = None) -> AnyRow:
        """The approval, once it is settled or the patience is over."""
        deadline, wait = anyio.current_time() + (math.inf if patience is None else patience), 0.0
        while True:
            approval = await self._store.watch(
                journal.state_of(self._attempt_id),
                lambda tx: broker.find(tx, self._attempt_id, request_id),
                lambda row: row and row.status != "pending",
                wait,
            )
            assert approval
            if approval.status != "pending" or (wait := deadline - anyio.current_time()) <= 0:
                return approval
            if progress:
                wait = min(wait, _BEAT_SECONDS)
                progress({"message": f"Waiting for a person to decide {approval.id}."})

    async def ask(self, message: str, progress: Progress | None) -> AnyRow:
        """The agent's own question. Like a call, it is joined by the same one until a caller has heard the answer."""
        permission = questions.asking("", self._redactor.text(message), questions.FREE_TEXT)
        run, name, same = self._attempt_id, f"question-{random_id(12)}", permission["actionHash"]

        def write(tx: Tx) -> AnyRow:
            return calls.find(tx, run, name, same) or calls.hold(tx, run, name, same, self._put(name, permission, tx))

        name = (await self._ledger.write(write)).operation_id
        approval = await self.wait(name, progress)
        await self._ledger.write(lambda tx: calls.delivered(tx, run, name))
        return approval

    def _put(self, request_id: str, question: Permission, tx: Tx) -> str:
        broker.request(tx, self._attempt_id, request_id, question, self._bounds, "")
        if not (approval := broker.find(tx, self._attempt_id, request_id)):
            raise Refusal(calls.ENDING)
        return str(approval.id)

    async def elicit(self, server_id: str, question: Json, progress: Progress) -> Json:
        """A tool server's question, and MCP's form of the answer."""
        if question.get("mode", "form") != "form" or len(compact(question)) > limits.TOOL_BYTES:
            return {"action": "decline"}
        request_id, form = f"{FROM_SERVER}{random_id(12)}", question.get("requestedSchema")
        try:
            permission = questions.asking(server_id, self._redactor.text(str(question.get("message", ""))), form)
            await self._ledger.write(partial(self._put, request_id, permission))
            approval = await self.wait(request_id, progress)
        except (ValueError, Refusal):
            return {"action": "decline"}
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True), suppress(Refusal):
                why = "The call that it belonged to has ended."
                await self._ledger.write(lambda tx: broker.cancel(tx, self._attempt_id, why, prefix=request_id))
            raise
        if approval.status == "approved":
            return {"action": "accept", "content": approval.answer}
        return {"action": "decline" if approval.status == "rejected" else "cancel"}
