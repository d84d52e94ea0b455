"""Other people's text, made safe to show."""

import re
import unicodedata

# Joiners belong after letters of other scripts and in emoji; after ASCII they could only hide something.
_UNUSUAL = re.compile(r"[^\t\n -~\u200c\u200d]|(?<![^\x00-\x7f])[\u200c\u200d]")
_HEADLINE_CHARS = 72
_HIDDEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction and zero-width marks, surrogates, separators


def visible(text: str) -> str:
    """Spell out every character that could move a cursor, reorder a line or hide. Tabs and newlines stay."""
    return _UNUSUAL.sub(lambda m: ascii(m[0])[1:-1] if unicodedata.category(m[0]) in _HIDDEN else m[0], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… [{len(text) - length} more characters]"


def headline(text: str) -> str:
    """The first line of what somebody asked, short enough for a title or a commit's subject."""
    line = text.strip().splitlines()[0].strip()
    return line if len(line) <= _HEADLINE_CHARS else f"{line[: _HEADLINE_CHARS - 1].rstrip()}…"
