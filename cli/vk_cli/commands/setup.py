"""vk setup: a client's configuration, with an absolute path, since clients start with a PATH of their own."""

import json
import os
import shlex
import sys
from enum import StrEnum
from typing import Annotated

import typer

from vk_cli.output import AsJson, print_json, say
from vk_providers.home import Home
from vk_schemas.values import Json


class Client(StrEnum):
    CLAUDE_CODE = "claude-code"
    CLAUDE_DESKTOP = "claude-desktop"
    CODEX = "codex"
    CURSOR = "cursor"
    JETBRAINS = "jetbrains"
    NEOVIM = "neovim"
    VSCODE = "vscode"
    ZED = "zed"


# The key that holds an assistant's MCP servers, and where a client's configuration goes.
_CLIENTS = {
    Client.CLAUDE_CODE: ("mcpServers", "a project's .mcp.json"),
    Client.CLAUDE_DESKTOP: ("mcpServers", "claude_desktop_config.json (Settings, Developer, Edit Config)"),
    Client.CODEX: ("mcp_servers", "~/.codex/config.toml"),
    Client.CURSOR: ("mcpServers", "~/.cursor/mcp.json"),
    Client.JETBRAINS: (None, "~/.jetbrains/acp.json"),
    Client.NEOVIM: (None, "CodeCompanion's setup, under adapters.acp"),
    Client.VSCODE: ("servers", 'mcp.json (the command "MCP: Open User Configuration")'),
    Client.ZED: ("context_servers", "Zed's settings.json"),
}
# CodeCompanion's adapter for OpenCode is plain ACP with no login, so it makes a good start.
_LUA = """\
veritas = function()
  return require("codecompanion.adapters").extend("opencode", {{
    name = "veritas",
    formatted_name = "Veritas",
    commands = {{ default = {{ {words} }} }},
  }})
end,"""
# Codex gives a server almost no environment, so the agents' logins have to be named.
_CODEX_VARIABLES = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_HOME", "XDG_DATA_HOME"]


def setup(client: Annotated[Client, typer.Argument()], as_json: AsJson = False) -> None:
    """Print the configuration that connects an assistant or an editor to Veritas. Changes nothing."""
    key, place = _CLIENTS[client]
    server, agent = _command("mcp"), _command("acp", "serve", "--stdio")
    if client is Client.VSCODE:
        server = {"type": "stdio", **server}
    elif client is Client.CODEX:
        server["env_vars"] = _CODEX_VARIABLES
    elif client is Client.ZED:
        agent = {"type": "custom", **agent}
    if client is Client.CODEX and not as_json:
        print("[mcp_servers.veritas]", *(f"{name} = {_toml(value)}" for name, value in server.items()), sep="\n")
    elif client is Client.NEOVIM and not as_json:  # which passes its own environment on
        print(_LUA.format(words=", ".join(map(_toml, [agent["command"], *agent["args"]]))))
    else:
        editor = {"agent_servers": {"Veritas": agent}} if client is Client.ZED or not key else {}
        print_json({**editor, **({key: {"veritas": server}} if key else {})})
    say(f"\nAdd this to {place}.", err=True)
    if client is Client.CLAUDE_CODE:
        command = ["claude", "mcp", "add-json", "--scope", "user", "veritas", json.dumps(server)]
        say(f"Or, for all of your projects, run:\n{shlex.join(command)}", err=True)


def _command(*words: str) -> Json:
    script = os.path.abspath(sys.argv[0])
    command, *args = [script] if os.path.basename(script) == "vk" else [sys.executable, "-P", "-m", "vk_cli"]
    env = {"env": {"VK_HOME": str(Home.from_environment().root)}} if os.environ.get("VK_HOME") else {}
    return {"command": command, "args": [*args, *words], **env}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)  # JSON's strings and arrays are TOML's too
