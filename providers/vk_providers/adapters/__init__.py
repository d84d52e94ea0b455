"""One adapter for each agent protocol."""

from pkgutil import resolve_name

from vk_providers.adapters.base import Adapter

# By name, so that a runner loads only its own.
PROVIDERS = {
    "claude-code": "claude_code:ClaudeCode",
    "codex-app-server": "codex:CodexAppServer",
    "codex-sdk": "codex:CodexAppServer",  # which is what the SDK wraps
    "codex-cli": "codex_exec:CodexExec",
    "acp-stdio": "acp:Acp",
    "hermes-cli": "plain:HermesOneShot",
    "openclaw": "openclaw:OpenClaw",
    "custom": "plain:Custom",
}


def adapter_for(provider: str) -> type[Adapter]:
    adapter: type[Adapter] = resolve_name(f"{__name__}.{PROVIDERS[provider]}")
    return adapter
