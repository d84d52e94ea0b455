"""Starts an agent for a moment, outside any run: to find out what it can do, or to archive a conversation."""

import os
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import anyio
from sqlalchemy import select

from vk_control_plane import settings
from vk_control_plane.credentials import definitions
from vk_control_plane.operations.context import Call
from vk_control_plane.profiles import catalog, local_models, runtime
from vk_control_plane.profiles.catalog import Profile
from vk_control_plane.store import documents
from vk_control_plane.store.database import Tx
from vk_control_plane.store.tables import probes
from vk_providers import agent_home, reaping, sandbox
from vk_providers.adapters import adapter_for
from vk_providers.adapters.base import MALFORMED, Adapter, AgentFailed, first_of
from vk_providers.home import WorkFiles
from vk_providers.installations import Installation
from vk_providers.redaction import Redactor, may_be_secret, secrets_in
from vk_providers.sandbox import survey
from vk_schemas import Refusal, __version__
from vk_schemas.limits import MIB, PROBE_SECONDS
from vk_schemas.runner import Action, Continuation, Decision
from vk_schemas.values import Json, fingerprint, now, random_id

T = TypeVar("T")


class _Bystander:
    """A host that allows nothing and records nothing, but for the end of the agent's stderr."""

    def __init__(self, worktree: Path) -> None:
        self.worktree = worktree
        self.stderr = ""

    def emit(self, kind: str, payload: Json) -> None:
        pass

    def stream(self, kind: str, text: str) -> None:
        if kind == "stream.stderr":
            self.stderr = (self.stderr + text)[-MIB:]

    async def permit(self, action: Action, call_id: str | None = None) -> Decision:
        return {"outcome": "cancelled"}


@dataclass(frozen=True)
class Installed:
    """A profile's agent on this machine."""

    call: Call
    profile: Profile
    found: Installation
    backend: str | None  # of its sandbox
    hidden: list[str]

    async def manifest(self) -> Json:
        """Its `provider-runtime-manifest/v1`. A probe that went well is kept until the agent's files change."""
        plane, key = self.call.plane, fingerprint([self.profile.provider, self.found.command])
        stamp = fingerprint([__version__, runtime.PROBE_REVISION, self.found.agent.quirks, self._files()])
        async with plane.lock(key):
            probe = await plane.store.read(lambda tx: documents.get(tx, probes, key))
            if not probe or probe["stamp"] != stamp:
                probe = {"stamp": stamp, "at": now(), **await self._probe()}
                if "error" not in probe and not adapter_for(self.profile.provider).elsewhere:
                    await plane.store.write(lambda tx: documents.put(tx, probes, key, probe))
        if self.found.agent.local:
            probe = {**probe, "models": await anyio.to_thread.run_sync(local_models.served_to, self.found)}
        return runtime.manifest(self.profile, probe)

    async def archive(self, work: WorkFiles, conversation: Continuation) -> None:
        await self._errand(work, lambda adapter: adapter.archive(), conversation)

    def _files(self) -> list[tuple[int, int]]:
        named = [os.stat(word) for word in self.found.command if os.path.isabs(word) and os.path.isfile(word)]
        return [(file.st_size, file.st_ctime_ns) for file in named]

    async def _probe(self) -> Json:
        work = self.call.plane.home.work(f"probe_{random_id(8)}")
        try:
            evidence = await self._errand(work, lambda adapter: adapter.probe())
        except Refusal as why:
            return {"error": str(why)}
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(shutil.rmtree, work.directory, True)
        return {"version": evidence.version, "found": evidence.found}

    async def _errand(
        self, work: WorkFiles, act: Callable[[Adapter], Awaitable[T]], conversation: Continuation | None = None
    ) -> T:
        program, host, mark = self.found.program(work), _Bystander(work.worktree), f"errand_{random_id(8)}"
        program["continues"], program["env"][reaping.ATTEMPT_VARIABLE] = conversation, mark
        adapter = adapter_for(self.profile.provider)(program, host)

        def prepare() -> None:
            work.create(work.worktree)
            agent_home.furnish(work.agent_home, program["homeFiles"])
            if self.backend:
                place = self.call.plane.home, work, self.found, self.call.caller.env
                pointer = [path for path in [work.worktree / ".git"] if path.exists()]
                program["sandbox"] = survey.for_run(self.backend, *place, pointers=pointer, hidden=self.hidden)

        try:
            await anyio.to_thread.run_sync(prepare)
            with anyio.fail_after(PROBE_SECONDS):
                return await act(adapter)
        except* TimeoutError:
            why = f"The agent did not answer within {PROBE_SECONDS} seconds."
        except* (AgentFailed, OSError, *MALFORMED) as errors:
            why = str(first_of(errors))
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(reaping.reap, mark)
        passed = filter(may_be_secret, (adapter.env.get(name, "") for name in self.profile.env))
        redactor = Redactor([*secrets_in({**adapter.env, "settings": program["settings"]}), *passed])
        raise Refusal("\n".join([redactor.text(why)[:1000], *redactor.text(host.stderr)[-1000:].splitlines()[-5:]]))


async def find(call: Call, agent: str | None, *, needs_login: bool = True) -> Installed:
    """The named profile's agent, or else the first that is ready."""

    def read(tx: Tx) -> tuple[list[Profile], str, list[str]]:
        hidden = [*settings.get(tx, "sandbox.hide"), *definitions.source_files(tx)]
        return catalog.load(tx), settings.get(tx, "sandbox.backend"), hidden

    def locate() -> Installed:
        profile, found = catalog.choose(available, agent, call.caller.env, needs_login=needs_login)
        backend = None if profile.sandbox == "none" else sandbox.choose(preference, call.caller.env)
        return Installed(call, profile, found, backend, hidden)

    available, preference, hidden = await call.read(read)
    return await anyio.to_thread.run_sync(locate)


def forget(tx: Tx, version: str) -> None:
    """An agent has turned out not to be the version that was probed: a shim hid its upgrade."""
    for row in tx.all(select(probes)):
        if row.document["version"] == version:
            documents.remove(tx, probes, row.id)
