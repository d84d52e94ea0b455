"""When a failing server may be tried again. Pure."""

from dataclasses import dataclass
from typing import Literal

_OPENS_AT = 3  # failures in a row
_FIRST_PAUSE, _FIRST_REST, _LONGEST_REST = 0.25, 10.0, 300.0


@dataclass(frozen=True)
class Circuit:
    failures: int = 0
    retry_at: float = 0

    def failed(self, now: float) -> "Circuit":
        failures = self.failures + 1
        if failures < _OPENS_AT:
            return Circuit(failures, now + _FIRST_PAUSE * 2 ** (failures - 1))
        return Circuit(failures, now + min(_FIRST_REST * 2 ** min(failures - _OPENS_AT, 10), _LONGEST_REST))

    @property
    def state(self) -> Literal["closed", "retrying", "open"]:
        """Until `retry_at`, a call waits if it is `retrying`, and fails if it is `open`."""
        return "open" if self.failures >= _OPENS_AT else "retrying" if self.failures else "closed"
