"""Finds an installed agent and its login, and builds the environment that it may see."""

import os
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from vk_providers.home import WorkFiles
from vk_schemas import Refusal
from vk_schemas.values import Json

Env = Mapping[str, str]

BASICS = (
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "TZ", "USER", "LOGNAME", "SHELL"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
# Version managers look for their toolchains in HOME, which is private in a run.
_TOOLCHAINS = {
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "PYENV_ROOT": ".pyenv",
    "PYTHONUSERBASE": ".local",
    "RBENV_ROOT": ".rbenv",
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
}
# Where installers put agents. A desktop client's PATH often has none of these.
_IN_HOME = (".local/bin", ".claude/local", ".opencode/bin", ".npm-global/bin", ".bun/bin", ".volta/bin")
_IN_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin")


@dataclass(frozen=True)
class Agent:
    """One entry of `agents.toml`."""

    provider: str
    command: list[str]
    install: str = ""
    log_in: str = ""
    login: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    login_files: dict[str, str] = field(default_factory=dict)
    settings_file: dict[str, str] = field(default_factory=dict)
    settings: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    asking_env: dict[str, dict[str, str]] = field(default_factory=dict)
    autoloads: dict[str, str] = field(default_factory=dict)
    sandboxes_itself: bool = False


KNOWN = {name: Agent(**entry) for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()}


@dataclass(frozen=True)
class Installation:
    """An agent as one client would run it."""

    command: list[str]
    env: dict[str, str]
    agent_env: dict[str, str]
    logins: dict[str, str]
    settings: Json
    autoloads: dict[str, str]
    sandboxes_itself: bool
    logged_in: bool

    def env_in(self, work: WorkFiles) -> dict[str, str]:
        return {**self.env, "HOME": str(work.agent_home), "TMPDIR": str(work.temporary)}


def recognise(provider: str, command: Sequence[str]) -> Agent:
    """The known agent that a profile runs. Many agents speak ACP, so there the program's name decides."""
    for agent in KNOWN.values():
        if agent.provider == provider and (provider != "acp-stdio" or agent.command == _shape(command, agent)):
            return agent
    return Agent(provider, list(command))


def _shape(command: Sequence[str], agent: Agent) -> list[str]:
    return [os.path.basename(word) for word in command[: len(agent.command)]]


def locate(provider: str, command: Sequence[str], passed: Sequence[str], client: Env) -> Installation:
    agent = recognise(provider, command)
    home = Path(client.get("HOME") or Path.home())
    path = [entry for entry in client.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(entry)]
    program = _find(command[0], path, home, agent.install)
    if (beside := os.path.dirname(program)) not in path:
        path.append(beside)  # a script's interpreter is usually installed next to it

    settings = _settings(agent, client, home)
    endpoint = settings.get("model_providers", {}).get(settings.get("model_provider"), {})
    logins = _users_files(agent.login_files, client, home)
    own = _pick(client, [*agent.login, *agent.variables, endpoint.get("env_key", "")])
    toolchains = {name: str(home / place) for name, place in _TOOLCHAINS.items() if (home / place).is_dir()}
    return Installation(
        command=[program, *command[1:]],
        env={**toolchains, **_pick(client, [*BASICS, *_TOOLCHAINS, *passed]), "PATH": os.pathsep.join(path)},
        agent_env={**own, **agent.env},
        logins=logins,
        settings=settings,
        autoloads=agent.autoloads,
        sandboxes_itself=agent.sandboxes_itself,
        logged_in=bool(not agent.login or logins or endpoint or own.keys() & agent.login),
    )


def _find(program: str, path: list[str], home: Path, install: str) -> str:
    usual = [*(home / place for place in _IN_HOME), *sorted(home.glob(".nvm/versions/node/*/bin"), reverse=True)]
    places = list(dict.fromkeys([*path, *map(str, usual), *_IN_SYSTEM]))
    if found := shutil.which(program, path=os.pathsep.join(places)):
        return found
    if os.sep in program:
        raise Refusal(f"{program} is not an executable file. Correct the profile with `vk profiles add`.")
    fix = f"Install it with `{install}`" if install else "Install it"
    raise Refusal(f"`{program}` was not found in {', '.join(places)}. {fix}, or give its path to `vk profiles add`.")


def _pick(client: Env, names: Sequence[str]) -> dict[str, str]:
    return {name: client[name] for name in names if client.get(name)}


def _users_files(files: Mapping[str, str], client: Env, home: Path) -> dict[str, str]:
    found = {}
    for usual, moved in files.items():
        template = Template(moved)
        is_moved = moved and all(client.get(name) for name in template.get_identifiers())
        if os.path.exists(path := template.substitute(client) if is_moved else home / usual):
            found[usual] = os.path.realpath(path)
    return found


def _settings(agent: Agent, client: Env, home: Path) -> Json:
    """The user's choice of model and endpoint. Their hooks, servers and trust decisions stay behind."""
    for path in _users_files(agent.settings_file, client, home).values():
        try:
            settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise Refusal(f"{path} could not be read ({error}). Correct it and try again.") from None
        return {key: settings[key] for key in agent.settings if key in settings}
    return {}
