"""Choosing a backend, and using the one that was chosen."""

import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Protocol

from vk_providers import processes
from vk_providers.sandbox import bubblewrap, landlock, seatbelt
from vk_schemas import Refusal
from vk_schemas.sandbox import Confinement


class Backend(Protocol):
    def probe(self, search_path: str) -> str:
        """The program that applies it. Raises `Refusal`, saying why, if it does not work here."""

    def wrap(self, confinement: Confinement, argv: Sequence[str]) -> list[str]: ...

    def gaps(self) -> list[str]:
        """What it does not enforce on this machine."""


_BACKENDS: dict[str, Backend] = {"bubblewrap": bubblewrap, "landlock": landlock, "seatbelt": seatbelt}
_NATIVE = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]

_chosen: dict[str, str] = {}  # by preference
programs: dict[str, str] = {}  # of each backend that `choose` has returned


def choose(preference: str, client_env: Mapping[str, str]) -> str:
    """The backend to use. It blocks while it is probed."""
    if preference in _chosen:
        return _chosen[preference]
    reasons = []
    for name in _NATIVE if preference == "auto" else [preference]:
        try:
            if name not in _NATIVE:
                raise Refusal(f"{name} is for another operating system.")
            programs[name] = _BACKENDS[name].probe(client_env.get("PATH", ""))
        except Refusal as why:
            reasons.append(str(why))
        else:
            return name if reasons else _chosen.setdefault(preference, name)  # a better one may yet be installed
    fix = "Install bubblewrap" if preference == "auto" else "Run `vk config set sandbox.backend auto`"
    raise Refusal(
        f"No sandbox is available. {' '.join(reasons)} {fix}, "
        "or let an agent run unconfined with `vk profiles add ... --sandbox none`."
    )


def wrap(confinement: Confinement | None, argv: Sequence[str]) -> list[str]:
    """The command line that runs `argv` confined, in the caller's directory and environment."""
    return _BACKENDS[confinement["backend"]].wrap(confinement, argv) if confinement else list(argv)


def gaps(backend: str) -> list[str]:
    return _BACKENDS[backend].gaps()


def describe_exit(confinement: Confinement | None, code: int) -> str:
    """bubblewrap reports a signal as a shell does, which cannot be told from an exit with that code."""
    if confinement and confinement["backend"] == "bubblewrap" and code - 128 in signal.valid_signals():
        return f"{processes.describe_exit(128 - code)} or {processes.describe_exit(code)}"
    return processes.describe_exit(code)
