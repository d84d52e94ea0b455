"""docs/compatibility.md: a cell for each agent and check, which only a passing test can fill."""

import fcntl
import json
import os
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "conformance.json"
PAGE = Path(__file__).parents[2] / "docs/compatibility.md"

IN_CI = ["claude-code", "codex", "codex-cli", "opencode", "copilot", "custom"]
SLOW = ["gemini", "grok-build", "hermes", "hermes-cli", "openclaw", "codex-sdk", "ollama", "lm-studio"]
NOT_RUN = {"buzz-agent": "No build of it was to be had.", "amp": "It works only against Amp's own service."}
TABLES = {
    "Doing the work": {
        "version": "Version",
        "text": "Whole prompt",
        "commands": "Asks about commands",
        "calls": "Tool calls",
        "diffs": "Diffs",
        "plans": "Plans",
        "usage": "Usage",
        "images": "Images",
        "tools": "Tool servers",
    },
    "The conversation": {
        "failure": "A 401 fails the run",
        "restart": "Outlives the daemon",
        "interrupt": "Interrupt",
        "steer": "Steer",
        "follow-up": "Resume, follow-up",
        "fork": "Fork",
        "compact": "Compact",
        "archive": "Archive",
        "close": "Close",
    },
}
INTRODUCTION = """\
# Compatibility

Written from the results of `tests/test_conformance.py`, which drives each real agent against a scripted model, on
Linux, with no network. CI runs the first {count} rows and fails if a cell changes. `make conformance` runs them all,
and rewrites this page. No real model or real login is used.

- **yes**: seen to work. **no**: the agent does not do it, and its manifest says so where it has such a capability.
- **refused**: Veritas answers `[unsupported]`. Where follow-up is refused, `vk continue` and editors start a new
  conversation with a brief.
- **some**: it asked about the commands in the test, but runs others unasked. `vk profiles show NAME` says which.
- **as file**: the image, or the middle of a 200 KB prompt, is saved, and the model is told its path.

`ollama` and `lm-studio` are Codex, with the scripted model standing in for the server. Codex edits with a command for a
model that it does not know, so there is no diff. `custom` is a small script.
"""


def record(agent, **cells):
    """Compare with what is committed, or with UPDATE_DOCS replace that."""
    cells = {name.replace("_", "-"): value for name, value in cells.items()}
    with RESULTS.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        results = json.load(file)
        if not os.environ.get("UPDATE_DOCS"):
            assert cells.items() <= results[agent].items()
            return
        results.setdefault(agent, {}).update(cells)
        file.seek(0)
        file.truncate(file.write(json.dumps(results, indent=1, sort_keys=True) + "\n"))
        PAGE.write_text(page(results))


def page(results):
    lines = [INTRODUCTION.format(count=len(IN_CI))]
    for title, columns in TABLES.items():
        lines += [f"## {title}\n", f"| Profile | {' | '.join(columns.values())} |", "|---" * (len(columns) + 1) + "|"]
        for agent in (*IN_CI, *SLOW, *NOT_RUN):
            lines.append(f"| `{agent}` | {' | '.join(results.get(agent, {}).get(c, 'not run') for c in columns)} |")
        lines.append("")
    return "\n".join([*lines, "## Not run\n", *(f"- `{agent}`: {why}" for agent, why in NOT_RUN.items()), ""])
