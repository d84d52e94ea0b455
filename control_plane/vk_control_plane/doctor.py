"""Checks that this machine can run agents, and says what its sandbox does and does not enforce."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Literal, get_args

import anyio

from vk_control_plane import settings
from vk_control_plane.credentials import definitions
from vk_control_plane.operations.arguments import Arguments
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.profiles import catalog, probing, runtime
from vk_control_plane.tools import provision, servers
from vk_control_plane.workspaces.git import Git
from vk_providers import sandbox
from vk_providers.installations import Absent
from vk_schemas import Refusal, __version__
from vk_schemas.values import Json, now

Status = Literal["pass", "warn", "fail", "skip"]

_OLDEST_GIT = 2, 38
_ENFORCED = (
    "An agent writes only its worktree, home and temporary directory. It cannot read Veritas's private state, other "
    "runs, the usual secret stores or other processes' environments. Sockets are closed to it, except as said below."
)
_NEVER_ENFORCED = "The network is open, and an agent can read any file of yours that is not in a known secret store."


@dataclass(frozen=True)
class Check:
    id: str
    label: str
    status: Status
    message: str


async def _git(call: Call) -> list[Check]:
    path = os.pathsep.join(filter(os.path.isabs, call.caller.env.get("PATH", os.defpath).split(os.pathsep)))
    try:
        said = await Git.of("/", path)("--version")
    except Refusal as why:
        return [Check("git", "Git", "fail", str(why))]
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < _OLDEST_GIT:
        return [Check("git", "Git", "fail", f"{said} is too old. Install git 2.38 or later.")]
    return [Check("git", "Git", "pass", said)]


async def _daemon(call: Call) -> list[Check]:
    message = f"Version {__version__}, pid {os.getpid()}, with its state in {call.plane.home.root}."
    return [Check("daemon", "Daemon", "pass", message)]


async def _sandbox(call: Call) -> list[Check]:
    preference = await call.read(lambda tx: settings.get(tx, "sandbox.backend"))
    try:
        backend = await anyio.to_thread.run_sync(sandbox.choose, preference, call.caller.env)
    except Refusal as why:
        return [Check("sandbox", "Sandbox", "fail", str(why))]
    return [
        Check("sandbox", "Sandbox", "pass", f"{backend}. {_ENFORCED}"),
        Check("sandbox-gaps", "Not enforced", "warn", " ".join([*sandbox.gaps(backend), _NEVER_ENFORCED])),
    ]


async def _unconfined(call: Call) -> list[Check]:
    if names := [profile.name for profile in await call.read(catalog.load) if profile.sandbox == "none"]:
        message = f"With `--sandbox none`, these can do all that you can, even approve themselves: {', '.join(names)}."
        return [Check("profiles", "Profiles", "warn", message)]
    return [Check("profiles", "Profiles", "pass", "Every profile is sandboxed.")]


async def _agents(call: Call) -> list[Check]:
    """An agent that the user has not installed is no problem, so long as one is ready."""
    checks: dict[str, Check] = {}
    few = anyio.CapacityLimiter(4)

    async def examine(profile: catalog.Profile) -> None:
        status: Status
        try:
            async with few:
                manifest = await (await probing.find(call, profile.name)).manifest()
        except Absent as why:
            status, message = ("skip", why.brief) if profile.built_in else ("warn", str(why))
        except Refusal as why:
            status, message = "warn", str(why)
        else:
            status, message = _readiness(manifest)
        checks[profile.name] = Check(f"agent:{profile.name}", f"Agent {profile.name}", status, message)

    available = await call.read(catalog.load)
    async with anyio.create_task_group() as probes:
        for profile in available:
            probes.start_soon(examine, profile)
    ready = [profile.name for profile in available if checks[profile.name].status == "pass"]
    message = f"Ready: {', '.join(ready)}." if ready else "None is ready. Install one of those below, and log in to it."
    return [Check("agents", "Agents", "pass" if ready else "warn", message), *(checks[p.name] for p in available)]


def _readiness(manifest: Json) -> tuple[Status, str]:
    if problems := manifest["probe"]["diagnostics"]:
        return "warn", f"It could not be probed. {problems[0]}"
    mediation = runtime.capability(manifest, runtime.MEDIATED)["reason"]
    return "pass", f"Version {manifest['providerVersion']}, through {manifest['provider']}. {mediation}"


async def _tool_servers(call: Call) -> list[Check]:
    """Without starting any."""
    stored, credentials = await call.read(lambda tx: (servers.every(tx), definitions.every(tx)))
    checks = []
    for item in (item for item in stored if item.server.enabled):
        found = item.discovery or {}
        why = await anyio.to_thread.run_sync(provision.problem, item, credentials, call.caller.env) or found.get(
            "error"
        )
        fine = f"{len(found['tools'])} tools." if found else "It will be discovered at its next launch."
        checks.append(
            Check(
                f"tool-server:{item.server.id}", f"Tool server {item.server.id}", "warn" if why else "pass", why or fine
            )
        )
    return checks


_CHECKS: list[Callable[[Call], Awaitable[list[Check]]]] = [_git, _daemon, _sandbox, _unconfined, _agents, _tool_servers]


@operation("admin", Role.OPERATOR, "ask")
async def doctor(call: Call, args: Arguments) -> Reply:
    """Check this installation and its agents, and say what the sandbox does and does not enforce."""
    checks = [check for examine in _CHECKS for check in await examine(call)]
    summary = {status: sum(check.status == status for check in checks) for status in get_args(Status)}
    return Reply(
        {"ok": not summary["fail"], "generatedAt": now(), "summary": summary, "checks": list(map(asdict, checks))}
    )
