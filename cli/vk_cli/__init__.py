"""The `vk` command, the relay, and the daemon that they start."""
