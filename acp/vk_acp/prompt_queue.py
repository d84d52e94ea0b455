"""A session's prompts in progress, by key, in the order in which they were sent."""

from collections.abc import Callable


class PromptQueue:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._cancelled: dict[str, bool] = {}
        self._waiting: list[str] = []  # those that have no run yet
        self.typed: set[str] = set()  # those that the editor shows by itself

    def in_progress(self) -> list[str]:
        return list(self._cancelled)

    def add(self, key: str, *, cancelled: bool) -> None:
        self._cancelled[key] = cancelled
        self._waiting.append(key)
        self.typed.add(key)

    def is_next(self, key: str) -> bool:
        return self._waiting[0] == key

    def is_cancelled(self, key: str) -> bool:
        return self._cancelled[key]

    def cancel(self, key: str) -> None:
        if key in self._cancelled:
            self._cancelled[key] = True
            self._changed()

    def placed(self, key: str) -> None:
        self._waiting = [other for other in self._waiting if other != key]
        self._changed()

    def remove(self, key: str) -> None:
        self.placed(key)
        self._cancelled.pop(key, None)
        self.typed.discard(key)
