"""How Codex is configured for a run, whichever of its interfaces is used."""

import json
from pathlib import Path

from vk_providers.bridging import BRIDGE
from vk_providers.home import HANDLE_VARIABLE
from vk_schemas.runner import Program
from vk_schemas.values import Json, present

_SWITCHED_OFF = (
    *("analytics.enabled", "feedback.enabled", "check_for_update_on_startup"),
    *("features.apps", "features.hooks", "features.plugins"),
    "features.shell_snapshot",  # the snapshot would hand the model's key to every command
)
# The bridge does the asking, and a call may wait there all weekend.
_BRIDGE_SETTINGS = {"required": True, "default_tools_approval_mode": "approve", "tool_timeout_sec": 7 * 24 * 3600}


def overrides(worktree: Path) -> list[str]:
    """The arguments that hold from the moment that it starts."""
    # Left to itself it would trust the repository, and start the servers in its .codex/config.toml.
    untrusted = f"projects={{{json.dumps(str(worktree), ensure_ascii=False)}={{trust_level='untrusted'}}}}"
    settings = [*(f"{key}=false" for key in _SWITCHED_OFF), "otel.metrics_exporter=none", untrusted]
    return [word for setting in settings for word in ("-c", setting)]


def nests(program: Program) -> bool:
    """Whether its own sandbox can start inside ours."""
    return not program["sandbox"] or program["sandbox"]["nests"]


def configuration(program: Program) -> Json:
    (command, *args), given = program["relay"]["command"], program["relay"]["env"]
    passed = {"env": {k: v for k, v in given.items() if k != HANDLE_VARIABLE}, "env_vars": [HANDLE_VARIABLE]}
    config = {
        **program["settings"],
        "shell_environment_policy": {"exclude": list(program["agentEnv"])},
        "tools": {"update_plan": {"enabled": True}},
        "mcp_servers": {BRIDGE: {"command": command, "args": args, **passed, **_BRIDGE_SETTINGS}},
    }
    if "model_provider" in config or any(word.startswith("model_provider=") for word in program["command"]):
        return config
    env = {**program["env"], **program["agentEnv"]}
    url = env.get("OPENAI_BASE_URL") or config.get("openai_base_url")
    key = next((name for name in ("CODEX_API_KEY", "OPENAI_API_KEY") if name in env), None)
    if not key or Path(env["HOME"], ".codex/auth.json").exists():
        return {**config, **present(openai_base_url=url)}
    # It reads a key from the environment only for a provider that names the variable.
    provider = {"name": "OpenAI", "base_url": url or "https://api.openai.com/v1", "env_key": key}
    return {**config, "model_provider": "veritas", "model_providers": {"veritas": provider}}
