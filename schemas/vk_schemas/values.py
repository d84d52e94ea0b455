"""JSON values, and their ids, times and digests."""

import hashlib
import json
import secrets
import string
from datetime import UTC, datetime, timedelta
from typing import Any

Json = dict[str, Any]

_ALPHABET = string.ascii_letters + string.digits  # no `-`: an id must never look like an option

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def random_id(length: int) -> str:
    number, base = secrets.randbits(8 * length + 64), len(_ALPHABET)
    return "".join(_ALPHABET[number // base**place % base] for place in range(length))


def stamp(moment: datetime) -> str:
    """One with no zone is in local time."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now(plus_seconds: float = 0) -> str:
    return stamp(datetime.now(UTC) + timedelta(seconds=plus_seconds) if plus_seconds else datetime.now(UTC))


def seconds_until(moment: str) -> float:
    return (datetime.fromisoformat(moment).astimezone(UTC) - datetime.now(UTC)).total_seconds()


def fingerprint(value: object) -> str:
    """SHA-256, in hex, of a value's canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest(value: object) -> str:
    return f"sha256:{fingerprint(value)}"


def seal(body: Json) -> Json:
    """A record, with the digest of everything else in it."""
    return {**body, "digest": digest(body)}


def present(**fields: object) -> Json:
    """The fields that are set."""
    return {name: value for name, value in fields.items() if value is not None}
