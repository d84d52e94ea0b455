"""Columns of text that line up in any script. Standard library only: `vk show` imports this."""

import shutil
import sys
import unicodedata
from collections.abc import Sequence

from vk_schemas.text import one_line

_NARROWEST = 12


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(c) in ("Mn", "Me", "Cf") else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def fit(text: str, columns: int) -> str:
    """Exactly so wide."""
    if width(text) > columns:
        text = text[: 2 * columns]
        while width(text) >= columns:
            text = text[:-1]
        text += "…"
    return text + " " * (columns - width(text))


def screen_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def table(rows: Sequence[Sequence[object]], *headings: str, shrink: str = "") -> str:
    """On a terminal, the columns that `shrink` names give way, so that a row stays on its line."""
    cells = [headings, *([one_line(str(cell)).replace("\t", " ") for cell in row] for row in rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    if screen := screen_width():
        for at in map(headings.index, shrink.split()):
            over = max(0, sum(widths) + 2 * (len(widths) - 1) - screen)
            widths[at] = max(widths[at] - over, min(_NARROWEST, widths[at]))
    return "\n".join("  ".join(map(fit, row, widths)).rstrip() for row in cells)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}h {minutes % 60}m" if minutes >= 60 else f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
    )


def local(moment: str) -> str:
    from datetime import datetime

    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"
