"""Sends one call to its server, on the record, and lets nothing secret come back."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import anyio
from msgspec import Raw

from vk_control_plane.credentials import leases
from vk_control_plane.credentials.leaks import Secrets
from vk_control_plane.gateway import calls
from vk_control_plane.gateway.ledger import Ledger
from vk_control_plane.gateway.tools import Request
from vk_control_plane.gateway.upstream import Live, Upstream
from vk_control_plane.store import journal
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.tools.connecting import Place
from vk_control_plane.upstreams import messages
from vk_control_plane.upstreams.messages import Result, text_result
from vk_control_plane.upstreams.session import ServerError, ServerGone
from vk_providers.redaction import Redactor
from vk_schemas import Refusal
from vk_schemas.limits import KIB
from vk_schemas.values import Json, now

_PREVIEW_BYTES = 1000
_INLINE_BYTES = 4 * KIB  # a longer result is sifted first, and searched off the event loop
_TRUE = Raw(b"true")
_WITHHELD = text_result("The call ran, but its result was withheld: it contains a credential.", is_error=True)
_CANCELLED = text_result(f"The call was cancelled after it was sent, {calls.UNKNOWN}", is_error=True)


class TryAgain(Exception):
    """Nothing was sent: the tool is no longer as it was judged, or the session's lease has run out."""


@dataclass(slots=True)
class Outcome:
    result: Result
    sequence: int | None = None  # of the event that recorded it, if the call was named


@dataclass
class Dispatcher:
    ledger: Ledger
    place: Place
    redactor: Redactor

    async def send(self, upstream: Upstream, request: Request, approved: AnyRow | None = None) -> Outcome:
        """`approved` is the call's row, if a person let it through. Raises `Refusal` only if nothing was sent."""
        tool = request.tool
        live = await upstream.acquire(self.place, request.action_hash, approved.approval_id if approved else None)
        try:
            upstream.check_available()  # it may have waited for its session
            tool.changed = tool.changed or live.digests.get(tool.entry["name"]) != tool.entry["digest"]
            if tool.changed and not (request.judged_as_changed or approved):
                raise TryAgain
            # An approved call is finished even if its caller gives up, so that the next try finds its result.
            with anyio.CancelScope(shield=True) if approved else nullcontext():
                about = {**request.about, "operationId": approved.operation_id if approved else request.operation_id}
                await self._announce(live, request, approved, about)
                outcome = await self._see_through(live, request, about, keep=request.named or approved is not None)
        finally:
            live.release()
        return outcome

    async def _announce(self, live: Live, request: Request, approved: AnyRow | None, about: Json) -> None:
        """A call that may change something, or that spends a lease which cannot be renewed, is on disk first."""
        attempt_id, to_spend = self.place.owner, [] if live.upstream.one_shot else live.leases

        def sent() -> Json:
            arguments = self._preview(messages.encode(request.arguments))
            return {**about, "arguments": arguments, **({"approvalId": approved.approval_id} if approved else {})}

        spent_before = live.uses
        live.served()  # at once, so that no other call counts on this use
        plentiful = all(lease.credential.lease.renewable for lease in to_spend) and (
            not to_spend or live.seconds_left > 0
        )
        if plentiful and not (approved or request.named):  # there is nothing for the database to refuse
            spend = partial(leases.spend, held=to_spend)
            if request.tool.entry["externalAction"] == "read":
                return self.ledger.note_soon(calls.DISPATCHED, sent, spend)
            with anyio.CancelScope(shield=True):
                return await self.ledger.note_on_disk(calls.DISPATCHED, sent(), spend)

        def write(tx: Tx) -> None:
            if not leases.spend(tx, to_spend):
                raise TryAgain
            if approved:
                calls.send_approved(tx, attempt_id, approved.operation_id)
            elif request.named:
                calls.send_named(tx, attempt_id, request.operation_id, request.action_hash())

        try:
            with anyio.CancelScope(shield=True):
                await self.ledger.write(write, (calls.DISPATCHED, sent()))
        except TryAgain:
            live.retire()
            if not spent_before:
                raise Refusal(
                    f"The lease ended before {live.upstream.server.id} had started. Nothing was sent."
                ) from None
            raise

    async def _see_through(self, live: Live, request: Request, about: Json, *, keep: bool) -> Outcome:
        status, outcome, began = "cancelled", Outcome(_CANCELLED), time.monotonic()

        def told() -> Json:
            content, taken = outcome.result.get("content", b""), round((time.monotonic() - began) * 1000, 1)
            return {**about, "status": status, "ms": taken, "bytes": len(content), "output": self._preview(content)}

        try:
            status, outcome.result = await self._exchange(live, request)
        finally:
            live.session.withdraw_questions()
            if keep:
                with anyio.CancelScope(shield=True):
                    outcome.sequence = await self.ledger.write(partial(_keep, self.place.owner, told(), outcome.result))
            else:
                self.ledger.note_soon(calls.RETURNED, told)
        return outcome

    async def _exchange(self, live: Live, request: Request) -> tuple[str, Result]:
        upstream, secrets = live.upstream, live.connection.secrets
        name, progress = request.tool.entry["name"], request.progress

        def guarded(update: Json) -> None:
            if progress and not secrets.found_in(update):
                progress(update)

        timeout = upstream.server.tool_timeout_ms / 1000
        try:
            result = await live.session.call(name, request.arguments, timeout, progress and guarded)
        except ServerError as error:
            return "failed", _failure(
                f"The tool server {upstream.server.id} failed: {live.connection.safe(str(error))}"
            )
        except ServerGone as error:
            why = live.connection.safe(str(error))
            live.retire()
            if not live.blamed:  # the calls that it fails together count once
                live.blamed = True
                await upstream.failed(self.place.owner, f"During a call {why}")
            unanswered = f"The tool server {upstream.server.id} left the call unanswered, {calls.UNKNOWN}"
            return "unknown", _failure(f"{unanswered}\nCause: {why}")
        await upstream.succeeded(self.place.owner)
        if secrets and await _holds(secrets, result):
            return "withheld", _WITHHELD
        return "failed" if result.get("isError") == _TRUE else "completed", result

    def _preview(self, data: bytes) -> str:
        start = bytes(memoryview(data)[: 3 * _PREVIEW_BYTES]).decode(errors="ignore")  # with room to see a secret whole
        return self.redactor.text(start)[:_PREVIEW_BYTES] + "…" * (len(data) > _PREVIEW_BYTES)


async def _holds(secrets: Secrets, result: Result) -> bool:
    def search() -> bool:
        return secrets.found_in(messages.parsed(result))

    if sum(map(len, result.values())) < _INLINE_BYTES:
        return search()
    return secrets.may_be_in(messages.encode(result)) and await anyio.to_thread.run_sync(search)


def _failure(text: str) -> Result:
    return text_result(text, is_error=True)


def _keep(attempt_id: str, told: Json, result: Result, tx: Tx) -> int:
    sequence = journal.append_to_run(tx, attempt_id, [{"at": now(), "kind": calls.RETURNED, "payload": told}])
    calls.finish(tx, attempt_id, told["operationId"], result, sequence)
    return sequence
