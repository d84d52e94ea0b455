"""One run's gateway: takes a call through validation, the policy and, if need be, a person."""

import json
from contextlib import nullcontext, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup

from vk_control_plane.approvals import broker
from vk_control_plane.gateway import calls
from vk_control_plane.gateway.dispatch import Dispatcher, Outcome, TryAgain
from vk_control_plane.gateway.ledger import Ledger
from vk_control_plane.gateway.people import FROM_SERVER, People
from vk_control_plane.gateway.tools import Request, Tool
from vk_control_plane.gateway.upstream import Upstream
from vk_control_plane.operations.context import Plane
from vk_control_plane.policy.gate import Bounds, Verdict
from vk_control_plane.store.database import AnyRow, Tx
from vk_control_plane.tools import catalog
from vk_control_plane.tools.connecting import Place
from vk_control_plane.upstreams import messages
from vk_providers.adapters.base import rejection_message
from vk_providers.redaction import Redactor
from vk_schemas import Refusal, limits
from vk_schemas.runner import Held, Permission
from vk_schemas.text import clip, one_line
from vk_schemas.tools import qualified_name
from vk_schemas.validation import mismatch
from vk_schemas.values import Json, compact, fingerprint

CONNECTED = "bridge.connected"


class Gateway:
    def __init__(self, plane: Plane, run: AnyRow, bounds: Bounds, git_dir: str, tasks: TaskGroup) -> None:
        self.plane = plane
        self.attempt_id: str = run.id
        self.task_id: str = run.task_id
        self.agent: str = run.agent
        self.handle_hash: str = run.handle_hash
        self.catalog: Json = run.catalog
        self.ledger = Ledger(plane.store, run.id, plane.home.run(run.id).intents)
        self.redactor = Redactor(key_blocks=False)
        self.people = People(plane.store, self.ledger, run.id, bounds, self.redactor)
        self.stopping = False
        self.draining = self.drained = False
        self.connected = False  # the agent has reached its tools, as far as this daemon has seen
        self._client: dict[str, str] = {}
        self._ready = anyio.Event()
        self._sending = 0
        self._idle = anyio.Event()
        place = Place(run.id, self._client, str(bounds.worktree), git_dir)
        self._dispatcher = Dispatcher(self.ledger, place, self.redactor)
        self._entries = {entry["serverId"]: entry for entry in self.catalog["entries"]}
        self.upstreams = {
            name: Upstream(plane, self._entries[name], frozen, self.ledger, tasks, self.people.elicit)
            for name, frozen in run.definitions.items()
        }
        self.tools = {
            tool["qualifiedName"]: Tool(name, _placed(tool, place.worktree), bounds, self.catalog["digest"])
            for name, entry in self._entries.items()
            for tool in entry["tools"]
        }

    def take_back(self, held: Held) -> None:
        """What the runner has held for us, because it may not be stored."""
        self._client.update(held["env"])
        self.redactor.learn(held["secrets"])
        self._ready.set()

    def note_connection(self) -> None:
        if not self.connected:
            self.connected = True
            self.ledger.note(CONNECTED, {})

    def find(self, server_id: str, name: str) -> Tool:
        if tool := self.tools.get(qualified_name(server_id, name)):
            return tool
        if error := self._entries.get(server_id, {}).get("error"):
            raise Refusal(f"The tool server {server_id} is degraded in this run. {error}")
        unknown = one_line(clip(f"{server_id}/{name}", 200))
        raise Refusal(f"This run's catalog has no tool {unknown}. get_run_tool_catalog lists what it has.")

    async def call(self, request: Request) -> Outcome:
        """Raises `Refusal` if the call was not sent."""
        if request.tool.entry["decision"] != "deny" and (why := mismatch(request.tool.checker, request.arguments)):
            raise Refusal(f"The arguments do not match the tool's schema: {why}")
        if not self._ready.is_set():
            await self._ready.wait()
        while True:
            if (verdict := request.judge()).decision == "deny":
                self._note_denial(request, verdict)
                raise Refusal(f"Denied by policy. {verdict.reason}")
            repeatable = request.named or request.resent
            async with self._turn(request.operation_id) if repeatable else nullcontext():
                known = None
                if repeatable or verdict.decision == "approval":
                    known = await self.ledger.write(partial(self._admit, request, verdict))
                if known is None:
                    with suppress(TryAgain):
                        return await self._send(request, None)
                    continue
            return await self._follow(request, known)

    def _admit(self, request: Request, verdict: Verdict, tx: Tx) -> AnyRow | None:
        """The call's row, if it has or now needs one. None if it may simply be sent."""
        if known := calls.find(tx, self.attempt_id, request.operation_id, request.action_hash()):
            if request.approval_id not in (None, known.approval_id):
                raise Refusal("That approval is not for this call. An approval binds one exact tool and its arguments.")
            return known
        if request.approval_id:
            raise Refusal("That approval is for another call, or has been used. Call without approvalId.")
        self.upstreams[request.tool.server_id].check_available()  # before a person is troubled
        request_id = _request_id(request.operation_id)
        cut_off = request.resent and not request.named  # if it was allowed, it has no row to say whether it was sent
        if verdict.decision == "approval" and not (cut_off and request.tool.changed):
            asked = broker.request(tx, self.attempt_id, request_id, self._permission(request), request.tool.bounds, "")
            if approval := broker.find(tx, self.attempt_id, request_id):
                return calls.hold(tx, self.attempt_id, request.operation_id, request.action_hash(), approval.id)
            if asked and asked["outcome"] != "approved":
                raise Refusal(rejection_message(asked))
        if cut_off:
            raise Refusal(calls.CUT_OFF)
        return None

    def _permission(self, request: Request) -> Permission:
        tool = request.tool
        if len(compact(request.arguments)) > limits.ACTION_BYTES:
            raise Refusal(f"The call needs approval, and over {limits.ACTION_BYTES} bytes is too long to review.")
        shown = self.redactor.value(request.arguments)
        summary = f"{tool.server_id}/{tool.entry['name']} {clip(compact(shown), 1000)}"
        action = catalog.action(tool.server_id, tool.entry, shown, summary)
        subject = fingerprint([request.action_hash(), request.judged_as_changed])
        return Permission(action=action, actionHash=request.action_hash(), subjectHash=subject)

    async def _follow(self, request: Request, call: AnyRow) -> Outcome:
        """See a call that has a row to its end, whoever began it."""
        key = self.attempt_id, call.operation_id
        decision = None
        if call.approval_id:
            approval = await self.people.wait(_request_id(call.operation_id), request.progress, request.patience)
            if not (decision := broker.decision_of(approval)):
                waiting = {
                    "approvalId": approval.id,
                    "status": "pending",
                    "revision": 1,
                    "actionHash": call.action_hash,
                }
                raise Refusal(
                    f"A person must approve this call. Use review_approval, then repeat it. {compact(waiting)}"
                )
        async with self._turn(call.operation_id):
            call = await self.ledger.write(lambda tx: calls.get(tx, *key))
            if call.state == "waiting" and decision and decision["outcome"] == "approved":
                outcome = await self._send_approved(request, call)
            elif call.state == "waiting" and decision:
                outcome = Outcome(messages.text_result(rejection_message(decision), is_error=True))
                await self.ledger.write(lambda tx: calls.finish(tx, *key, outcome.result))
            elif call.result is None:
                raise Refusal(calls.CUT_OFF)
            else:
                outcome = Outcome(messages.result_from(call.result), call.sequence)
            await anyio.lowlevel.checkpoint_if_cancelled()  # a caller that has given up has heard nothing
            if call.joinable:
                await self.ledger.write(lambda tx: calls.delivered(tx, *key))
        return outcome

    async def _send_approved(self, request: Request, call: AnyRow) -> Outcome:
        while True:
            with suppress(TryAgain):
                return await self._send(request, call)

    async def _send(self, request: Request, approved: AnyRow | None) -> Outcome:
        if self.stopping:
            raise Refusal(calls.ENDING)
        if self.draining:
            await anyio.sleep_forever()  # the next daemon will be asked
        self._sending += 1
        try:
            return await self._dispatcher.send(self.upstreams[request.tool.server_id], request, approved)
        finally:
            self._sending -= 1
            if self.draining and not self._sending:
                self._idle.set()

    def stop(self) -> None:
        """The run is ending: nothing more is sent, not even what is waiting for a session."""
        self.stopping = True
        for upstream in self.upstreams.values():
            upstream.unavailable = calls.ENDING

    async def drain(self) -> None:
        """Send nothing more, and wait for what has been sent."""
        self.draining = True
        if self._sending:
            why = "Veritas is stopping, so nobody could answer."
            await self.ledger.write(lambda tx: broker.cancel(tx, self.attempt_id, why, prefix=FROM_SERVER))
        if self._sending:
            await self._idle.wait()
        await self.ledger.flush()
        self.drained = True

    def _turn(self, operation_id: str) -> anyio.Lock:
        return self.plane.lock(f"{self.attempt_id}/{operation_id}")

    def _note_denial(self, request: Request, verdict: Verdict) -> None:
        action = f"{request.tool.server_id}/{request.tool.entry['name']} {compact(request.arguments)[:3000]}"
        told = {"action": clip(self.redactor.text(action), 1000), "outcome": "rejected", "rule": verdict.reason}
        self.ledger.note("policy.decided", {**told, **request.about, "ruleId": verdict.rule})


def _placed(tool: Json, worktree: str) -> Json:
    """With the run's own worktree in its description, schema and rules."""
    text = compact(tool)
    return json.loads(text.replace("{worktree}", compact(worktree)[1:-1])) if "{worktree}" in text else tool


def _request_id(operation_id: str) -> str:
    return f"call-{fingerprint(operation_id)[:24]}"
