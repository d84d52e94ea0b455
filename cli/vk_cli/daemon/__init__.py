"""The daemon. `python -m vk_cli.daemon HOME` detaches, and prints `ready` or the reason why it is not."""
