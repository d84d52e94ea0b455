"""Serves the daemon's socket. `vk_cli.session` describes the opening exchange."""

import json
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable
from importlib import import_module

import anyio
from anyio.abc import SocketAttribute, SocketListener, SocketStream, TaskStatus

from vk_cli.daemon.logs import log_to
from vk_cli.session import daemon_command
from vk_control_plane.board import tasks as board
from vk_control_plane.operations.context import Bridge, Call, Plane
from vk_control_plane.operations.identity import Caller, Role, authenticate, load_tokens
from vk_control_plane.operations.registry import OPERATIONS, invoke, require
from vk_control_plane.profiles import catalog
from vk_control_plane.service import open_plane
from vk_mcp_server import bridge
from vk_mcp_server.connection import Connection
from vk_mcp_server.peer import Peer
from vk_mcp_server.server import build_server
from vk_providers import sockets
from vk_providers.background import REUSE_MEMORY, record_daemon, send_output_to
from vk_providers.home import Home
from vk_providers.streams import Sender, line_batches
from vk_schemas import Refusal, __version__, is_newer
from vk_schemas.limits import MESSAGE_BYTES
from vk_schemas.lines import FAREWELL, Oversized, encode
from vk_schemas.values import Json

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 30


def run(home: Home) -> None:
    log_to(home.log)
    anyio.run(_serve, home)


def _bridge() -> Bridge:
    """The relay runs under the agent's HOME, where Python would not find an installation in the user's."""
    packages = (sys.modules[name].__path__[0] for name in ("vk_cli", "vk_providers", "vk_schemas"))
    path = os.pathsep.join(dict.fromkeys(map(os.path.dirname, packages)))
    return Bridge(
        [sys.executable, "-P", "-S", "-m", "vk_cli.run_relay"], {"PYTHONPATH": path, **REUSE_MEMORY}, bridge.serve
    )


async def _serve(home: Home) -> None:
    async with open_plane(home, _bridge()) as plane:
        await Daemon(plane).serve()
    log.info("daemon stopped")


class Daemon:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._tokens = load_tokens(plane.home)
        self._mcp = build_server(self._tokens[Role.OPERATOR])
        self._draining = anyio.Event()
        self._about = {"version": __version__, "pid": os.getpid()}

    async def serve(self) -> None:
        home = self._plane.home
        record_daemon(home, __version__, daemon_command())
        listener = await SocketListener.from_socket(sockets.listen(home.socket))
        async with anyio.create_task_group() as connections:
            async with listener, anyio.create_task_group() as listening:
                listening.start_soon(listener.serve, self._accept, connections)
                await listening.start(self._drain_on_signal)
                log.info("daemon started", extra=self._about)
                print("ready", flush=True)
                send_output_to(home.log)
                await self._draining.wait()
                listening.cancel_scope.cancel()
            connections.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS

    def _drain(self) -> None:
        self._plane.home.socket.unlink(missing_ok=True)
        self._draining.set()

    async def _drain_on_signal(self, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            task_status.started()
            await anext(signals)
            self._drain()

    async def _accept(self, stream: SocketStream) -> None:
        batches = line_batches(stream)
        async with stream:
            try:
                if lines := await anext(batches, None):
                    await self._attend(_parse_hello(lines[0]), stream, batches)
            except Refusal as refusal:
                await Sender(stream).send(encode({"error": str(refusal)}))
            except Exception:  # one client must not end the daemon
                log.exception("connection failed")

    async def _attend(self, hello: Json, stream: SocketStream, batches: AsyncIterator[list[bytes]]) -> None:
        sender = Sender(stream)
        caller = await authenticate(self._plane.store, self._tokens, hello["token"], hello["cwd"], hello["env"])
        service = hello["service"]
        if service == "status":
            await sender.send(encode(self._about))
        elif service == "stop":
            await require(Call(self._plane, caller), Role.OPERATOR, "`daemon stop`")
            await sender.send(encode(self._about))
            os.dup(stream.extra(SocketAttribute.raw_socket).fileno())  # stays open, so the client sees us exit
            self._drain()
        elif self._draining.is_set():
            return  # with no welcome, the client tries again and meets the next daemon
        elif caller.role >= Role.AGENT and is_newer(hello["version"], __version__):
            log.info("making way for a newer version", extra={"version": hello["version"]})
            record_daemon(self._plane.home, hello["version"], hello["command"])
            self._drain()
        elif service == "mcp":
            peer = Peer.offering(caller, hello["toolsets"], hello.get("resumed", False))
            repeatable = [name for name, operation in peer.tools.items() if operation.repeatable]
            await sender.send(encode({**self._about, "repeatable": repeatable}))
            await Connection(self._mcp, self._plane, peer, sender).serve(batches, self._draining)
            await sender.send(FAREWELL + b"\n")
        elif service == "acp":
            await self._editor(Call(self._plane, caller), hello, batches, sender)
        elif service == "call":
            await self._call(caller, hello, batches, sender)
        else:
            raise Refusal(f"This daemon ({__version__}) offers no such service. Upgrade Veritas.")

    async def _editor(self, call: Call, hello: Json, batches: AsyncIterator[list[bytes]], sender: Sender) -> None:
        await require(call, Role.OPERATOR, "`vk acp`")
        if not hello["sessions"]:  # what was checked for an editor that is reconnecting may have changed since
            if hello["agent"] is not None:
                catalog.named(await call.read(catalog.load), hello["agent"])
            if hello["task"] is not None:
                hello["task"] = (await call.read(lambda tx: board.find(tx, hello["task"]))).id
        bridge = await anyio.to_thread.run_sync(import_module, "vk_acp.connection")  # 0.3 s that few daemons need
        await sender.send(encode({**self._about, "repeatable": [], "task": hello["task"]}))
        await bridge.serve(call, hello, batches, sender, self._draining)
        with anyio.move_on_after(1):  # an editor that has stopped reading must not hold up an upgrade
            await sender.send(FAREWELL + b"\n")

    async def _call(self, caller: Caller, hello: Json, batches: AsyncIterator[list[bytes]], sender: Sender) -> None:
        """One operation. If the client goes or the daemon drains, `invoke` decides whether it still finishes."""
        operation = OPERATIONS.get(hello["operation"])
        await sender.send(encode({**self._about, "repeatable": operation is None or operation.repeatable}))
        answer = None

        async def cancel_after(waiting: Awaitable[object]) -> None:
            await waiting
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_after, self._draining.wait())
            tasks.start_soon(cancel_after, anext(batches, None))
            try:
                reply = await invoke(Call(self._plane, caller), hello["operation"], hello["arguments"])
                answer = {"data": reply.data, "notes": reply.notes}
            except Refusal as refusal:
                answer = {"error": str(refusal)}
            tasks.cancel_scope.cancel()
        if answer:
            await sender.send(encode(answer))


def _parse_hello(line: bytes) -> Json:
    if isinstance(line, Oversized):
        raise Refusal(f"The request is over {MESSAGE_BYTES} bytes. Send less.")
    try:
        hello = json.loads(line)
    except (ValueError, RecursionError):
        hello = None
    match hello:
        case {"service": str(), "version": str(), "token": str(), "cwd": str(), "env": dict()}:
            return dict(hello)
    raise Refusal("This socket is for `vk` alone. Use `vk mcp` or `vk call`.")
