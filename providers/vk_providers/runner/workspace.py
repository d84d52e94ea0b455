"""What the runner itself does in an agent's directories: the checks before it starts, and set-up and `verify` lines."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vk_providers import processes, sandbox, untrusted
from vk_providers.adapters.base import AgentFailed, Host
from vk_providers.home import WorkFiles
from vk_providers.redaction import Redactor, secrets_in_file
from vk_schemas.limits import COMMAND_SECONDS, MIB
from vk_schemas.runner import Attachment, Check, Launch
from vk_schemas.values import random_id

EVIDENCE_CHARS = 2000
_SCANNED_COPIES = 100  # settings lie near the top; what lies below is a copied dependency tree


def copied_secrets(launch: Launch, worktree: Path) -> Iterator[str]:
    for name in sorted(launch["copied"], key=lambda name: name.count("/"))[:_SCANNED_COPIES]:
        with suppress(OSError), untrusted.reading(worktree, name) as file:
            yield from secrets_in_file(Path(f"/dev/fd/{file.fileno()}"))


def ignore_copied_files(launch: Launch) -> None:
    """So that the agent's own `git status` passes them over. Our commits leave them out in any case."""
    if copied := launch["copied"]:
        lines = (b"/%s\n" % re.sub(rb"([][*?\\ ])", rb"\\\1", os.fsencode(name)) for name in copied)
        with suppress(OSError):
            untrusted.write(Path(launch["env"]["HOME"]), ".config/git/ignore", b"".join(lines))


def save_attachment(work: WorkFiles, attempt_id: str, number: int, attachment: Attachment) -> Path:
    """For an agent that cannot be handed it."""
    name = f"{attempt_id}-{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', attachment['name'])[-80:]}"
    untrusted.write(work.temporary, name, base64.b64decode(attachment["data"]))
    return work.temporary / name


def refuse_autoloaded_code(launch: Launch, worktree: Path) -> None:
    for pattern, mark in launch["autoloads"].items():
        for path in worktree.glob(pattern):
            if _may_contain(worktree, path, mark):
                raise AgentFailed(
                    f"This agent would run the plugins or hooks in the repository's {path.relative_to(worktree)} "
                    "without asking, and cannot be told not to. Use another agent, or remove them."
                )


def _may_contain(worktree: Path, path: Path, mark: str) -> bool:
    """What cannot be read whole, inside the worktree, may."""
    try:
        with untrusted.reading(worktree, str(Path(os.path.realpath(path)).relative_to(worktree))) as file:
            return bool(re.search(mark, file.read(MIB).decode(errors="replace")) or file.read(1))
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return True


async def run_line(launch: Launch, host: Host, redactor: Redactor, purpose: str, line: str) -> Check:
    about = {"toolCallId": f"{purpose}-{random_id(8)}", "purpose": purpose, "command": line}
    host.emit("command.started", about)
    argv = sandbox.wrap(launch["sandbox"], ["/bin/sh", "-c", line])
    finished = await processes.run(argv, cwd=host.worktree, env=launch["env"], timeout=COMMAND_SECONDS, as_log=True)
    output = finished.stdout.decode(errors="replace")
    if finished.truncated:  # the first word may be the end of a secret, which could no longer be recognised
        output = "[earlier output dropped] " + "".join(output.split(maxsplit=1)[1:])
    if finished.code is None:
        output += f"\n[stopped after {COMMAND_SECONDS} seconds]"
    host.emit("command.completed", {**about, "exitCode": finished.code, "output": output})
    return {
        "command": redactor.text(line),
        "passed": finished.code == 0,
        "exitCode": finished.code,
        "output": redactor.text(output)[-EVIDENCE_CHARS:],
    }
