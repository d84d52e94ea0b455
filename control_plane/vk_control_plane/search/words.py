"""Text as the words that it is found by, in any script. Pure."""

import re
import unicodedata
from collections.abc import Iterable

import Stemmer

_LONGEST = 64
_SLICE = 512  # normalising takes time quadratic in the length of a run of accents
# Scripts that put no space between words, or, in Korean, none before a particle.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uac00-\ud7af\U00020000-\U000323af]+"
)
# Marks that people leave out: Latin, Greek and Cyrillic accents, Hebrew points, Arabic vowels, emoji variants.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
_PLAIN = {"ı": "i", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"}  # noqa: RUF001 - letters that do not decompose


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if _OPTIONAL.match(character) or category == "Cf":
            folded = ""
        elif category == "So":  # an emoji is a word
            folded = f" {character} "
        else:
            folded = _PLAIN.get(character, character) if category[0] in "LNM" else " "
        if code < 0x20000:  # so that the table stays small whatever is sent
            self[code] = folded
        return folded


_FOLDING = _Folding()


def _pieces(run: str, *, asking: bool) -> str:
    """Every pair of neighbours, so that a word is found wherever it starts. A lone character is found too."""
    pairs = [run[at : at + 2] for at in range(len(run) - 1)]
    return f" {' '.join((pairs or [run]) if asking else [*pairs, *run])} "


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold().translate(_FOLDING))


def words(text: str, *, asking: bool = False) -> list[str]:
    """Without case, accents or punctuation. `asking` is for a query."""
    if text.isascii():
        folded = text.lower().translate(_FOLDING)
    else:
        folded = "".join(_fold(text[at : at + _SLICE]) for at in range(0, len(text), _SLICE))
        folded = _UNSPACED.sub(lambda run: _pieces(run[0], asking=asking), folded)
    return [word[:_LONGEST] for word in folded.split()]


def stems(found: Iterable[str]) -> list[str]:
    """Without English endings."""
    return list(Stemmer.Stemmer("english", 0).stemWords(found))
