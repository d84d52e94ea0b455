"""Whatever an agent or an editor sends, what the bridge makes of it is well formed."""

import re
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from tests.support.editor import validator
from vk_acp import content, naming
from vk_acp.projection import Projection
from vk_providers.adapters.base import MALFORMED

KEYS = ["path", "line", "oldText", "newText", "content", "status", "priority", "usedTokens", "limitTokens"]
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(["completed", "move", "high"])
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner))
FIELDS = ["title", "toolKind", "locations", "diffs", "input", "output", "status", "plan", "context"]


@given(st.fixed_dictionaries({"toolCallId": LEAVES}, optional=dict.fromkeys(FIELDS, VALUES)))
def test_every_update_fits_the_schema(payload):
    for kind in ("tool.started", "tool.updated", "tool.completed", "progress", "usage.updated"):
        updates = []
        with suppress(*MALFORMED):
            updates += Projection("attempt_1", "/work", "abc", False, 0).updates(kind, payload, 1)
        assert updates or not kind.startswith("tool.")
        for update in updates:
            validator("session/update", "Notification").validate({"sessionId": "s", "update": update})


@given(st.text("`\na ~"))
def test_no_text_closes_its_own_fence(text):
    opening, *inside, closing = content.fenced(text).split("\n")
    assert opening == closing
    assert "\n".join(inside) == text.removesuffix("\n")
    assert not re.search(opening, text)


@given(st.text(st.characters(categories=["L", "N", "Pc", "Pd"]), min_size=1), st.text())
def test_a_session_names_one_task(task, junk):
    assert naming.task_of(naming.session_of(task)) == task
    assert naming.task_of(junk) is None or naming.session_of(naming.task_of(junk)) == junk
