"""One adapter for each agent protocol."""

from vk_providers.adapters.acp import Acp
from vk_providers.adapters.base import Adapter
from vk_providers.adapters.claude_code import ClaudeCode
from vk_providers.adapters.codex import CodexAppServer

ADAPTERS: dict[str, type[Adapter]] = {"claude-code": ClaudeCode, "codex-app-server": CodexAppServer, "acp-stdio": Acp}
