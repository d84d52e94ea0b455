"""Contracts shared by every process. No I/O.

Relays and the runner must start quickly, so only `envelope` and `tools` load pydantic.
"""

__version__ = "0.3.0"

KEYRING_SERVICE = "veritas"


class Refusal(Exception):
    """Something that Veritas will not or cannot do. The message names the cause and the next step."""


def is_newer(version: str, than: str) -> bool:
    return [int(part) for part in version.split(".")] > [int(part) for part in than.split(".")]
