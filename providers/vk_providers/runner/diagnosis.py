"""Spots a turn that an agent calls finished although its model refused or could not be reached."""

import re

_ERROR_LINE = re.compile(
    r"^\W*(?:(?:\w+ ){0,2}\w*error(?: code)?\s*[:(\[]|(?:error|HTTP) \d{3}\b|[45]\d\d [A-Z]"
    r"|(?:authentication|authorization|API call|request) failed|failed to authenticate|invalid api key|not logged in)",
    re.IGNORECASE,
)
_CAUSE = re.compile(
    r"\b(?:40[0-4]|429|5[02]\d)\b|unauthori[sz]ed|authenticat|api.key|not logged in|rate.limit|quota"
    r"|connection (?:error|refused)|could not connect",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"\b401\b.*(?:unauthori|authenticat|key|token)|(?:error|HTTP|status).*\b401\b", re.IGNORECASE)


def model_failure(reply: str, last_chunk: str, stderr: str, *, used_tools: bool) -> str | None:
    """The text that shows the failure.

    An agent may well write about errors. So an error counts if it opens the reply, or is the whole of the last
    chunk, which a streaming model's few words never are. If the agent did nothing, it also counts as the reply's
    last line, and so does a refusal of its login on stderr.
    """
    lines = reply.strip().splitlines()
    for candidate in ["\n".join(lines), last_chunk.strip(), *([] if used_tools else lines[-1:])]:
        if _ERROR_LINE.match(candidate) and _CAUSE.search(candidate[:300]):
            return candidate
    return None if used_tools else next(filter(_REFUSED.search, stderr.splitlines()), None)
