"""The real agents: how each is installed for a test, and what a scripted model says to make it act.

Each runs with a temporary HOME and a dummy key, in a network namespace that has only loopback.
`make agents` installs them. With VK_REQUIRE_AGENTS set, as in CI, what would be a skip is a failure.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted_model import ScriptedModel
from tests.support.world import INSTALLED, unavailable

MODULES = INSTALLED / "node_modules"
BINARIES = {
    "claude-code": "node_modules/@anthropic-ai/claude-code-linux-*/claude",
    "codex": "node_modules/@openai/codex-linux-*/vendor/*/bin/codex",
    "opencode": "node_modules/opencode-linux-*/bin/opencode",
    "copilot": "node_modules/@github/copilot-linux-*/copilot",
    "gemini": "slow/node_modules/.bin/gemini",
    "grok-build": "slow/node_modules/.bin/grok",
    "hermes": "slow/hermes/bin/hermes",
    "openclaw": "slow/node_modules/.bin/openclaw",
    "acpx": "node_modules/.bin/acpx",
    "node": "node/bin/node",
}
PROGRAMS = {**dict.fromkeys(("codex-cli", "codex-sdk", "ollama", "lm-studio"), "codex"), "hermes-cli": "hermes"}
KEY = "dummy-key-0123456789"
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


@pytest.fixture
def loopback_only():
    """Moves this thread, and so all that it starts, into a new network namespace."""
    if not os.path.exists("/proc/thread-self/ns/net"):
        unavailable("real agents run only in a Linux network namespace")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(CLONE_NEWNET):
            unavailable("making a network namespace needs root; try `unshare -rn make test`")
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        yield
        assert libc.setns(original.fileno(), CLONE_NEWNET) == 0


@pytest.fixture
def model(loopback_only):
    with ScriptedModel() as model:
        yield model


def binary(name):
    found = sorted(INSTALLED.glob(BINARIES[name]), key=lambda path: len(str(path)))
    target = "slow-agents" if BINARIES[name].startswith("slow") else "agents"
    return found[0] if found else unavailable(f"{name} is not installed; run `make {target}`")


def with_node(world):
    world.env["PATH"] = os.pathsep.join([str(binary("node").parent), world.env["PATH"]])


def _save(world, name, text):
    (world.user_home / name).parent.mkdir(parents=True, exist_ok=True)
    (world.user_home / name).write_text(text)


def install(world, agent, model):
    """As a user has it: on no PATH of ours, with the built-in profile left to find it."""
    api = f"{model.url}/v1"
    if agent == "custom":
        command = [sys.executable, "-I", str(Path(__file__).with_name("plain_agent.py")), api]
        world.vk("profiles", "add", "custom", "--provider", "custom", "--", *command)
        return
    if agent == "openclaw":
        _start_gateway(world, api)
        world.vk("profiles", "add", "openclaw", "--provider", "openclaw", "--sandbox", "none")
        return
    program = binary(PROGRAMS.get(agent, agent))
    (link := world.user_home / ".local/bin" / program.name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(program)
    match agent:
        case "claude-code":
            world.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_MAX_RETRIES": "0"}
        case "codex" | "codex-cli" | "codex-sdk":
            world.env |= {"OPENAI_BASE_URL": api, "OPENAI_API_KEY": KEY}
            _save(world, ".codex/config.toml", 'model = "gpt-5.5"\n')
        case "ollama" | "lm-studio":
            world.env[f"{agent.upper().replace('-', '_')}_HOST"] = model.url.removeprefix("http://")
        case "opencode":
            able = {
                "limit": {"context": 200000, "output": 4096},
                "modalities": {"input": ["text", "image"], "output": ["text"]},
            }
            lab = {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": api, "apiKey": KEY},
                "models": dict.fromkeys(("scripted", "second"), able),
            }
            config = {"model": "lab/scripted", "small_model": "lab/scripted", "enabled_providers": ["lab"]}
            world.env |= {"OPENCODE_CONFIG_CONTENT": json.dumps({**config, "provider": {"lab": lab}})}
            world.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
        case "copilot":
            world.env |= {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": "scripted"}
            world.env |= {"COPILOT_PROVIDER_BASE_URL": api, "COPILOT_PROVIDER_API_KEY": KEY}
        case "gemini":
            with_node(world)
            _save(world, ".gemini/.env", f"GEMINI_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={model.url}\n")
            _save(world, ".gemini/settings.json", '// Mine\n{"model": {"name": "gemini-2.5-flash"}}')
        case "grok-build":
            with_node(world)
            world.env |= {"XAI_API_KEY": KEY, "GROK_XAI_API_BASE_URL": api}
        case "hermes" | "hermes-cli":
            chosen = {"provider": "custom", "default": "scripted", "base_url": api, "api_key": KEY}
            chosen |= {"context_length": 200000, "supports_vision": True}
            _save(world, ".hermes/config.yaml", f"model: {json.dumps(chosen)}\napprovals:\n  mode: 'off'\n")


def _start_gateway(world, api):
    with_node(world)
    tools = ["sessions_spawn", "sessions_send", "exec"]
    lab = {"baseUrl": api, "apiKey": KEY, "api": "openai-completions"}
    lab["models"] = [{"id": "scripted", "name": "scripted", "contextWindow": 200000}]
    defaults = {"model": {"primary": "lab/scripted"}, "workspace": str(world.user_home / "workspace")}
    config = {
        "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token"}, "tools": {"allow": tools}},
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "logging": {"file": str(world.root / "openclaw.log")},
        "tools": {"toolSearch": False},
        "agents": {"defaults": {**defaults, "skipBootstrap": True, "heartbeat": {"every": "0m"}}},
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"lab": lab}},
    }
    _save(world, ".openclaw/openclaw.json", json.dumps(config))
    world.env |= {"OPENCLAW_GATEWAY_TOKEN": "dummy-gateway-token", "OPENCLAW_GATEWAY_URL": "http://127.0.0.1:18790"}
    quiet = ("DISABLE_BONJOUR", "NO_RESPAWN", "NO_AUTO_UPDATE", "SKIP_CHANNELS", "SKIP_CRON")
    env = {**world.env, "NO_COLOR": "1", "TMPDIR": str(world.root), **{f"OPENCLAW_{name}": "1" for name in quiet}}
    command = [binary("openclaw"), "gateway", "run", "--port", "18790"]
    world.gateway = subprocess.Popen(command, env=env, cwd=world.user_home, stdout=subprocess.PIPE, text=True)
    assert any(line.rstrip().endswith("[gateway] ready") for line in world.gateway.stdout)


def write_file(agent, name, text):
    content = f"{text}\n"
    if agent in ("ollama", "lm-studio"):  # Codex offers apply_patch only to the models that it knows
        return {"call": "exec_command", "args": {"cmd": f"echo {text} > {name}"}}
    tool, arguments = {
        "claude-code": ("Write", {"file_path": name, "content": content}),
        "codex": ("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch\n"),
        "opencode": ("write", {"filePath": name, "content": content}),
        "copilot": ("create", {"path": name, "file_text": content}),
        "gemini": ("write_file", {"file_path": name, "content": content}),
        "grok-build": ("write", {"file_path": name, "content": content}),
        "hermes": ("write_file", {"path": name, "content": content}),
        "openclaw": ("write", {"path": name, "content": content}),
        "custom": ("sh", {"command": f"echo {text} > {name}"}),
    }[PROGRAMS.get(agent, agent)]
    return {"call": tool, "args": arguments}


def run_command(agent, line, backend="bubblewrap"):
    """Codex asks to leave its own sandbox. Under Landlock it has none, and asks about every command."""
    escalated = {"sandbox_permissions": "require_escalated", "justification": "It is needed."}
    escalated = escalated if backend == "bubblewrap" and agent != "codex-cli" else {}
    described = {"command": line, "description": "Something harmless"}
    tool, arguments = {
        "claude-code": ("Bash", {"command": line}),
        "codex": ("exec_command", {"cmd": line, **escalated}),
        "opencode": ("bash", described),
        "copilot": ("bash", described),
        "gemini": ("run_shell_command", described),
        "grok-build": ("run_terminal_command", described),
        "hermes": ("terminal", {"command": line}),
        "openclaw": ("exec", {"command": line}),
        "custom": ("sh", {"command": line}),
    }[PROGRAMS.get(agent, agent)]
    return {"call": tool, "args": arguments}


def make_plan(agent, step):
    """None for an agent that tells no client its plan."""
    todo = {"id": "1", "content": step, "status": "in_progress"}
    return {
        "claude-code": {
            "call": "TodoWrite",
            "args": {"todos": [{"content": step, "status": "in_progress", "activeForm": step}]},
        },
        "codex": {"call": "update_plan", "args": {"plan": [{"step": step, "status": "in_progress"}]}},
        "opencode": {"call": "todowrite", "args": {"todos": [{**todo, "priority": "high"}]}},
        "grok-build": {"call": "todo_write", "args": {"merge": False, "todos": [todo]}},
        "hermes": None if agent == "hermes-cli" else {"call": "todo", "args": {"todos": [todo]}},
    }.get(PROGRAMS.get(agent, agent))


def call_bridge(agent, tool, **arguments):
    """The turns that call one of veritas-run's tools."""
    if agent == "grok-build":
        return [{"call": "use_tool", "args": {"tool_name": f"veritas-run__{tool}", "tool_input": arguments}}]
    search = [{"call": "tool_search", "args": {"query": tool}}] * agent.startswith("codex")
    return [*search, {"call": tool, "args": arguments}]


def sent_to(model):
    return json.dumps([request["body"] for request in model.requests])


def start(world, agent=None, **fields):
    task = world.mcp.create("Fix the flaky test", **fields)
    assert world.mcp.text("start_agent", id=task, agent=agent).startswith("Agent started: ")
    return task
