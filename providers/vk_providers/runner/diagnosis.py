"""Spots a turn that an agent calls finished although its model refused or could not be reached."""

import re

_ERROR_LINE = re.compile(
    r"^\W*(?:(?:\w+ ){0,2}\w*error(?: code)?\s*[:(\[]|(?:error|HTTP) \d{3}\b|[45]\d\d [A-Z]"
    r"|(?:authentication|authorization|API call|request) failed|failed to authenticate|invalid api key|not logged in)",
    re.IGNORECASE,
)
_CAUSE = re.compile(
    r"\b(?:40[0-3]|429|5[02]\d)\b|unauthori[sz]ed|authenticat|api.key|not logged in|rate.limit|quota"
    r"|connection (?:error|refused)|could not connect",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"\b401\b.*(?:unauthori|authenticat|key|token)|(?:error|HTTP|status).*\b401\b", re.IGNORECASE)


def model_failure(reply: str, stderr: str, *, used_tools: bool) -> str | None:
    """The text that shows the failure.

    An agent may well write about errors, so its reply counts only if it opens with one, or, having done nothing,
    ends with one. Its stderr counts only if it did nothing, and shows a refusal of its login.
    """
    lines = reply.strip().splitlines()
    for candidate in ["\n".join(lines), *([] if used_tools else lines[-1:])]:
        if _ERROR_LINE.match(candidate) and _CAUSE.search(candidate[:300]):
            return candidate
    return None if used_tools else next(filter(_REFUSED.search, stderr.splitlines()), None)
