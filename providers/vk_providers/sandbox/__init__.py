"""Confines agents and tool servers. docs/security.md says what each backend enforces."""

from vk_providers.sandbox.backends import choose, describe_exit, gaps, wrap

__all__ = ["choose", "describe_exit", "gaps", "wrap"]
