"""What the bridge for editors and its relay agree on. Standard library only: the relay imports this."""

PROTOCOL_VERSION = 1
METHODS = [
    *("initialize", "session/new", "session/load", "session/resume", "session/list", "session/close"),
    *("session/prompt", "session/cancel", "session/set_config_option"),
]
# What the relay puts at the top of a request. A prompt's key is the same each time that it is sent.
SENDING = ("key", "resent", "cancelled")
