"""Starting the daemon on demand, and leaving a parent behind. Standard library only: relays import this."""

import fcntl
import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vk_providers import sockets
from vk_providers.home import Home, write_private
from vk_schemas import Refusal, __version__, is_newer

_KEPT = ("PATH", "HOME", "USER", "LANG", "TMPDIR", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "PYTHONPATH")
# Or glibc gives back, and faults in again, every buffer of a long message: most of the time that one takes.
REUSE_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(4 << 20), "MALLOC_TRIM_THRESHOLD_": str(8 << 20)}


def own_environment() -> dict[str, str]:
    """All that our long-lived processes inherit. The secrets in a client's environment stay with the client."""
    return {name: os.environ[name] for name in _KEPT if name in os.environ}


def record_daemon(home: Home, version: str, command: Sequence[str]) -> None:
    write_private(home.daemon_record, json.dumps({"version": version, "command": command}).encode())


def start_daemon(home: Home, own_command: Sequence[str] | None = None) -> None:
    """Return once a daemon is listening. The last recorded one is preferred, unless the caller's is newer."""
    home.create()
    with home.start_lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError), sockets.connect(home.socket):
            return
        commands = [list(own_command)] if own_command else []
        with suppress(OSError, ValueError):
            recorded = json.loads(home.daemon_record.read_bytes())
            if recorded["command"] not in commands and not (commands and is_newer(__version__, recorded["version"])):
                commands.insert(0, recorded["command"])
        problem = "none is recorded"
        for command in commands:
            if not (problem := _try_to_start(home, command)):
                return
        raise Refusal(f"The daemon did not start: {problem}")


def _try_to_start(home: Home, command: list[str]) -> str:
    """The daemon says `ready` once it is listening. Anything else that it says is the reason why it is not."""
    try:
        said = subprocess.run(
            [*command, str(home.root)],
            cwd="/",
            env={**own_environment(), **REUSE_MEMORY},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ).stdout.strip()
    except OSError as error:
        return str(error)
    return "" if said.endswith("ready") else said.rpartition("\n")[2] or f"see {home.log}"


def detach() -> None:
    """Carry on as an orphan in a new session. The original process exits once that is so."""
    detached, announce = os.pipe()
    if os.fork():
        os.close(announce)
        os.read(detached, 1)
        os._exit(0)
    os.setsid()
    os.close(detached)
    os.close(announce)


def send_output_to(log: Path) -> None:
    with open(os.devnull) as nothing, log.open("a") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
