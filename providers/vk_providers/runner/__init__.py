"""The detached process that owns one attempt's agent. `python -m vk_providers.runner FD`, with a `Launch` on stdin."""
