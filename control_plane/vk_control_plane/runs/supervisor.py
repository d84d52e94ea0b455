"""Follows one runner: copies its events, answers its questions, and closes the run when it has gone.

Nothing here is remembered between daemons. A new one attaches, and the runner asks again.
"""

import json
import logging
import math
import os
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

import anyio
from anyio.abc import SocketStream, TaskGroup

from vk_control_plane.approvals import broker
from vk_control_plane.board import tasks as board
from vk_control_plane.gateway import hosting
from vk_control_plane.gateway.gateway import CONNECTED, Gateway
from vk_control_plane.operations.context import Plane
from vk_control_plane.policy.gate import Bounds
from vk_control_plane.runs import attempts, orders, spool
from vk_control_plane.runs.closing import Subject, close
from vk_control_plane.store import journal
from vk_control_plane.store.database import Tx
from vk_providers import sockets
from vk_providers.streams import Sender, line_batches
from vk_schemas import Refusal
from vk_schemas.limits import BRIDGE_SECONDS, MIB
from vk_schemas.lines import encode
from vk_schemas.runner import PROTOCOL, Order, Permission, Question, Report, verify_action
from vk_schemas.tools import Rule
from vk_schemas.values import Json, fingerprint

log = logging.getLogger(__name__)

_STOP_SECONDS = 10
_RETRY_SECONDS = 1, 60  # at first, and at most
_REPORT_BYTES = 1024 * MIB
_UNCONNECTED = (
    "The agent did not connect to veritas-run, so it had none of its tools. "
    "Check that it uses the MCP servers that it is given, or take the tool servers off its profile."
)


async def supervise(plane: Plane, attempt_id: str, recovering: bool = False) -> None:
    """Keeps trying: a full disk, say, must not cost a run or bring the daemon down."""
    pause, longest = _RETRY_SECONDS
    while True:
        try:
            subject, run = await plane.store.read(
                lambda tx: (Subject.load(tx, attempt_id), hosting.load(tx, attempt_id))
            )
            if recovering:
                await hosting.let_go(plane, run, "The daemon was restarted.", after_crash=True)
            bounds = _bounds(plane, subject, run.catalog["rules"])
            async with hosting.open_gateway(plane, run, bounds, str(subject.worktree.git_dir)) as gateway:
                if_lost = await _Supervisor(plane, subject, bounds, gateway).follow(recovering)
            await hosting.let_go(plane, run, "Its run has ended.", after_crash=False)
            await close(plane, subject, if_lost)
            return
        except Exception:
            log.exception("supervision failed; trying again", extra={"attemptId": attempt_id})
        recovering = True
        await anyio.sleep(pause)
        pause = min(2 * pause, longest)


def _bounds(plane: Plane, subject: Subject, rules: list[Json]) -> Bounds:
    gates = subject.envelope.verification_gates
    return Bounds(
        rules=[Rule.model_validate(rule) for rule in rules],
        worktree=PurePosixPath(subject.worktree.path),
        private=PurePosixPath(plane.home.private),
        git_dir=PurePosixPath(subject.worktree.git_dir.parent.parent),
        operator_checks=[fingerprint(verify_action(gate.command)) for gate in gates if gate.set_by == "operator"],
        home=os.path.expanduser("~"),
    )


class _Supervisor:
    def __init__(self, plane: Plane, subject: Subject, bounds: Bounds, gateway: Gateway) -> None:
        self._plane = plane
        self._subject = subject
        self._bounds = bounds
        self._gateway = gateway
        self._id = subject.envelope.attempt_id
        self._with_people: set[str] | None = None  # None until the runner has said which requests are still open
        self._needs_tools = any(entry["requirement"] == "required" for entry in gateway.catalog["entries"])

    async def follow(self, recovering: bool) -> str:
        """Returns when the runner has gone, with what to say if it left no outcome."""
        try:
            connection = sockets.connect((files := self._plane.home.run(self._id)).socket)
        except (FileNotFoundError, ConnectionRefusedError):
            return "The runner was gone when the daemon looked for it: it was killed, or the machine restarted."
        async with await SocketStream.from_socket(connection) as stream, anyio.create_task_group() as tasks:
            self._sender = Sender(stream)
            with suppress(FileNotFoundError):  # protocol 1 has no key
                await self._sender.send(await anyio.Path(files.key).read_bytes() + b"\n")
            tasks.start_soon(self._relay_orders, tasks.cancel_scope)
            if self._needs_tools:
                tasks.start_soon(self._stop_unless_connected)
            if recovering:
                await self._plane.store.write(lambda tx: journal.record_in_run(tx, self._id, "run.recovered", {}))
            async for lines in line_batches(stream, _REPORT_BYTES):
                reports: list[Report] = [json.loads(line) for line in lines]
                if reports[0]["protocol"] > PROTOCOL or reports[0]["attemptId"] != self._id:
                    tasks.cancel_scope.cancel()
                    return f"The runner is not one that this daemon can follow (protocol {reports[0]['protocol']})."
                await spool.catch_up(self._plane, self._id)  # first, so that the journal tells things in order
                for report in reports:
                    await self._hear(report, tasks)
            tasks.cancel_scope.cancel()
        return f"The runner was killed. {self._plane.home.run(self._id).log} may say more."

    async def _hear(self, report: Report, tasks: TaskGroup) -> None:
        if "held" in report:
            self._gateway.take_back(report["held"])
        if self._with_people is None or self._with_people.difference(report["open"]):
            why = "The agent withdrew the request."
            await self._plane.store.write(
                lambda tx: broker.cancel(tx, self._id, why, prefix="permission-", keep=report["open"])
            )
            self._with_people = set(report["open"]).intersection(self._with_people or ())
        for question in report["questions"]:
            if "permission" in question:
                await self._judge(question["id"], question["permission"], tasks)
            else:
                tasks.start_soon(self._snapshot, question)

    async def _judge(self, request_id: str, permission: Permission, tasks: TaskGroup) -> None:
        async def answer_when_decided() -> None:
            await self._answer(request_id, await broker.await_decision(store, self._id, request_id))

        store, repo = self._plane.store, self._subject.envelope.workspace.repo
        decision = await store.write(
            lambda tx: broker.request(tx, self._id, request_id, permission, self._bounds, repo)
        )
        if decision:
            await self._answer(request_id, decision)
        else:
            self._with_people = {request_id, *(self._with_people or ())}
            tasks.start_soon(answer_when_decided)

    async def _await_event(self, kind: str, timeout: float) -> bool:
        happened = partial(journal.has_happened, attempt_id=self._id, kind=kind)
        return await self._plane.store.watch(journal.output_of(self._id), happened, timeout=timeout)

    async def _stop_unless_connected(self) -> None:
        await self._await_event("agent.started", math.inf)
        if not await self._await_event(CONNECTED, BRIDGE_SECONDS):
            await self._plane.store.write(lambda tx: board.fail_run(tx, self._id, _UNCONNECTED))
            await self._sender.send(encode({"stop": True}))

    async def _snapshot(self, question: Question) -> None:
        if self._needs_tools and not (self._gateway.connected or await self._await_event(CONNECTED, 0)):
            return await self._answer(question["id"], {"error": _UNCONNECTED})
        try:
            ref, commit = await self._subject.worktree.snapshot(f"{self._id}/turn-{question['snapshot']}")
            await self._answer(question["id"], {"ref": ref, "commit": commit})
        except (Refusal, OSError) as error:
            await self._answer(question["id"], {"error": f"The work could not be snapshotted. {error}"})

    async def _answer(self, question_id: str, answer: object) -> None:
        await self._sender.send(encode({"id": question_id, "answer": answer}))

    async def _relay_orders(self, following: anyio.CancelScope) -> None:
        sent: set[str] = set()

        def read(tx: Tx) -> tuple[bool, list[Order]]:
            unsent = [order for order in orders.unsettled(tx, self._id) if order["id"] not in sent]
            return attempts.get(tx, self._id).stop_requested, unsent

        stop = False
        while not stop:
            stop, unsent = await self._plane.store.watch(journal.state_of(self._id), read, any)
            for order in unsent:
                sent.add(order["id"])
                await self._sender.send(encode({"order": order}))
        self._gateway.stop()
        following.deadline = anyio.current_time() + _STOP_SECONDS  # after which it is killed
        await self._sender.send(encode({"stop": True}))
