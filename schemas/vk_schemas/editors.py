"""What the bridge for editors and its relay agree on. Standard library only: the relay imports this."""

PROTOCOL_VERSION = 1
METHODS = [
    *("initialize", "session/new", "session/load", "session/resume", "session/list", "session/close"),
    *("session/prompt", "session/cancel", "session/set_config_option"),
]
REQUEST_KEY = "veritas/requestKey"  # in a prompt's `_meta`: the same each time that the relay sends it
