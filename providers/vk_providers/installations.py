"""Finds an installed agent, its login and its settings, and builds the environment that it may see."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from string import Template

import tomli_w

from vk_providers.agents import Agent
from vk_providers.files import parse_document, read_document, read_variables
from vk_providers.home import WorkFiles
from vk_schemas import Refusal
from vk_schemas.runner import Program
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
_IN_HOME = (
    *(".local/bin", ".npm-global/bin", ".bun/bin", ".volta/bin"),
    *(".claude/local", ".opencode/bin", ".grok/bin", ".amp/bin", ".lmstudio/bin"),
)
_IN_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin")


class Absent(Refusal):
    """Not installed, or not set up, which is no fault unless it is asked for."""

    def __init__(self, message: str, brief: str | None = None) -> None:
        super().__init__(message)
        self.brief = brief or message


@dataclass(frozen=True)
class Installation:
    """An agent as one client would run it."""

    agent: Agent
    command: list[str]
    env: dict[str, str]
    agent_env: dict[str, str]
    logins: dict[str, str]
    settings: Json
    logged_in: bool

    def program(self, work: WorkFiles, model: str | None = None) -> Program:
        """With no sandbox, bridge or conversation yet."""
        agent = self.agent
        chosen = {agent.model_variable: model} if model and agent.model_variable else {}
        files: dict[str, str | None] = {**dict.fromkeys(agent.resets), **agent.files}
        if agent.fixed_settings is not None:
            [name], settings = agent.settings_file, _merged(self.settings, agent.fixed_settings)
            if model and agent.model_setting:
                settings = _merged(settings, {agent.model_setting[0]: {agent.model_setting[1]: model}})
            files[name] = tomli_w.dumps(settings) if name.endswith(".toml") else json.dumps(settings)  # which is YAML
        return {
            "provider": agent.provider,
            "command": self.command,
            "model": model,
            "settings": self.settings,
            "env": {**self.env, "HOME": str(work.agent_home), "TMPDIR": str(work.temporary)},
            "agentEnv": {**self.agent_env, **chosen},
            "homeFiles": files,
            "quirks": {**agent.quirks, "model_is_set": bool(agent.model_variable or agent.model_setting)},
            "sandbox": None,
            "relay": {"command": [], "env": {}, "tools": []},
            "restricted": [],
            "intent": "fresh",
            "continues": None,
        }


def locate(
    agent: Agent, command: Sequence[str], passed: Sequence[str], client: Env, withheld: Set[str]
) -> Installation:
    """`withheld` are the client's variables that hold a tool's credential."""
    home = Path(client.get("HOME") or Path.home())
    path = [entry for entry in client.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(entry)]
    if command := agent.completed(command):  # an agent behind a gateway has none
        command = [_find(command[0], path, home, agent.install), *command[1:]]
        if (beside := os.path.dirname(command[0])) not in path:
            path.append(beside)  # a script's interpreter is usually installed next to it

    settings = _local_endpoint(agent.local, client, path, home) if agent.local else _settings(agent, client, home)
    endpoint = settings.get("model_providers", {}).get(settings.get("model_provider"), {})
    logins = _users_files(agent.login_files, client, home)
    saved = [read_variables(Path(file)) for file in _users_files(agent.env_file, client, home).values()]
    # Some agents would take any vendor's key. A tool's is its login only if it has no other, or its settings name it.
    tools_keys = set(_pick(client, list(withheld)).values())
    wanted = [_pick(source, [*agent.login, *agent.variables]) for source in (*saved, client)]
    own = {name: value for found in wanted for name, value in found.items() if value not in tools_keys}
    if not (logins or endpoint or {*own, *settings}.intersection(agent.login)):
        own |= _pick(client, agent.login)
    own |= _pick(client, [endpoint.get("env_key", "")])
    if agent.settings_variable in own:
        own[agent.settings_variable] = json.dumps(settings)
    toolchains = {name: str(home / place) for name, place in _TOOLCHAINS.items() if (home / place).is_dir()}
    return Installation(
        agent=agent,
        command=list(command),
        env={**toolchains, **_pick(client, [*BASICS, *_TOOLCHAINS, *passed]), "PATH": os.pathsep.join(path)},
        agent_env={**own, **agent.env},
        logins=logins,
        settings=settings,
        logged_in=bool(not agent.login or logins or endpoint or {*own, *settings}.intersection(agent.login)),
    )


def _local_endpoint(server: Mapping[str, str], client: Env, path: list[str], home: Path) -> Json:
    """Codex's settings for a model server of the user's own."""
    if not (address := client.get(server["variable"], "").rstrip("/").removesuffix("/v1")):
        if not shutil.which(server["program"], path=os.pathsep.join(_places(path, home))):
            raise Absent(f"{server['name']} is not installed. Install it, or set {server['variable']} to its address.")
        address = "127.0.0.1"
    if "://" not in address:
        address = f"http://{address}" if address.rpartition(":")[2].isdigit() else f"http://{address}:{server['port']}"
    endpoint = {"name": server["name"], "base_url": f"{address}/v1"}
    return {"model_provider": "local", "model_providers": {"local": endpoint}, "web_search": "disabled"}


def _places(path: list[str], home: Path) -> list[str]:
    usual = [*(home / place for place in _IN_HOME), *sorted(home.glob(".nvm/versions/node/*/bin"), reverse=True)]
    return list(dict.fromkeys([*path, *map(str, usual), *_IN_SYSTEM]))


def _find(program: str, path: list[str], home: Path, install: str) -> str:
    places = _places(path, home)
    if found := shutil.which(program, path=os.pathsep.join(places)):
        return found
    if os.sep in program:
        raise Refusal(f"{program} is not an executable file. Correct the profile with `vk profiles add`.")
    fix = f"Install it with `{install}`" if install else "Install it"
    fix += ", or give its path to `vk profiles add`."
    raise Absent(f"`{program}` was not found in {', '.join(places)}. {fix}", f"`{program}` was not found. {fix}")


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
    documents = [read_document(Path(path)) for path in _users_files(agent.settings_file, client, home).values()]
    if text := client.get(agent.settings_variable):
        documents.append(parse_document(text, agent.settings_variable))
    chosen = agent.default_settings
    for document, key in product(documents, agent.settings):
        chosen = _merged(chosen, _only(document, key.split(".")))
    return chosen


def _only(settings: object, keys: list[str]) -> Json:
    if not isinstance(settings, dict) or (value := settings.get(keys[0])) is None:
        return {}
    return {keys[0]: _only(value, keys[1:]) if keys[1:] else json.loads(json.dumps(value, default=str))}


def _merged(under: Json, over: Json) -> Json:
    both = {key for key, value in over.items() if isinstance(value, dict) and isinstance(under.get(key), dict)}
    return {**under, **over, **{key: _merged(under[key], over[key]) for key in both}}
