"""Confines agents and tool servers. docs/security.md says what each backend enforces."""

from vk_providers.sandbox.backends import choose, describe_exit, gaps, wrap
from vk_providers.sandbox.survey import for_run, for_tool_server

__all__ = ["choose", "describe_exit", "for_run", "for_tool_server", "gaps", "wrap"]
