"""The agents that Veritas knows, from `agents.toml`, and the command that a profile of each may have. Pure."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json

_OPEN_ENDED = ("acp-stdio", "custom")  # providers of many agents, which are told apart by their programs
_LAUNCHERS = {"npx", "bunx", "pnpm", "pnpx", "yarn", "node", "bun", "uvx", "pipx", "env"}
_DECORATION = re.compile(r"(?<=.)@.*|\.[cm]?js$")


@dataclass(frozen=True)
class Agent:
    """One entry of `agents.toml`, which says what each field means."""

    provider: str
    command: list[str]
    packages: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    refuses: str = ""
    install: str = ""
    log_in: str = ""
    login: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    login_files: dict[str, str] = field(default_factory=dict)
    settings_file: dict[str, str] = field(default_factory=dict)
    settings_variable: str = ""
    settings: list[str] = field(default_factory=list)
    default_settings: Json = field(default_factory=dict)
    fixed_settings: Json | None = None
    env_file: dict[str, str] = field(default_factory=dict)
    model_variable: str = ""
    model_setting: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    resets: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    asks: list[str] | None = None
    unasked: str = ""
    asking_env: dict[str, dict[str, str]] = field(default_factory=dict)
    autoloads: dict[str, str] = field(default_factory=dict)
    sandboxes_itself: bool = False
    local: dict[str, str] = field(default_factory=dict)
    quirks: Json = field(default_factory=dict)

    def completed(self, command: Sequence[str]) -> list[str]:
        """A profile's command, ending with the flags that make this agent safe to run."""
        return [*command[:1], *(word for word in command[1:] if word not in self.flags), *self.flags]

    def refuse_bypass(self, command: Sequence[str], variables: Sequence[str]) -> None:
        arguments = [word for word in command[(_position(self, command) or 0) + 1 :] if word not in self.flags]
        launcher = [word for word in command[: _position(self, command) or 0] if not word.startswith("-")]
        for word in (*launcher, *arguments, *variables):
            if any(re.match(rf"(?:{pattern})(?![\w-])", word) for pattern in self.refuses.split()):
                raise Refusal(
                    f"`{one_line(word[:200])}` would get round the flags with which Veritas runs {self.command[0]}, "
                    "which keep it asking, and keep the repository's settings off. Take it out of the profile."
                )


def _load() -> dict[str, Agent]:
    entries: dict[str, Json] = {}
    for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        like = entry.pop("like", None)
        entries[name] = {**(entries[like] if like else {}), **entry}
    return {name: Agent(**entry) for name, entry in entries.items()}


KNOWN = _load()


def recognise(provider: str, command: Sequence[str]) -> Agent:
    """The known agent that a profile runs, or else one of which nothing is known."""
    for agent in KNOWN.values():
        if agent.provider == provider and (provider not in _OPEN_ENDED or _position(agent, command) is not None):
            return agent
    return Agent(provider, list(command), asks=[] if provider == "custom" else None)


def _position(agent: Agent, command: Sequence[str]) -> int | None:
    """Where in the command the agent's program is named."""
    names = [_DECORATION.sub("", os.path.basename(word)) for word in command]
    names = names if names and names[0] in _LAUNCHERS else names[:1]
    return next((index for index, name in enumerate(names) if name in (agent.command[0], *agent.packages)), None)
