"""docs/operations.md is written from the registry: run `UPDATE_DOCS=1 .venv/bin/pytest tests/test_docs.py`."""

import os
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/operations.md"
INTRODUCTION = """\
# Operations

Written from the registry by `tests/test_docs.py`. `vk call NAME JSON` runs any operation as the operator.
`vk mcp` offers `core`, `board` and `tools`, which together are `default`. `--toolsets default,team` or `--toolsets all`
chooses others. `admin` is never offered over MCP. The role is the lowest that may call the operation, and `*` marks a
required argument.
"""


def argument(name, shape, required):
    kind = " / ".join(shape.get("enum", [])) or shape["type"]
    default = f", default {shape['default']}" if "default" in shape else ""
    return f"`{name}`{'*' * required} ({kind}{default})"


def test_the_reference_page_is_current(world):
    lines, operations = [INTRODUCTION], world.vk_json("call", "--list")
    for toolset in dict.fromkeys(
        [
            "core",
            "board",
            "tools",
            "planning",
            "team",
            "reports",
            "runs",
            *(operation["toolset"] for operation in operations),
        ]
    ):
        lines += [f"## {toolset}\n", "| Operation | Role | What it does | Arguments |", "|---|---|---|---|"]
        for operation in (operation for operation in operations if operation["toolset"] == toolset):
            schema = operation["inputSchema"]
            arguments = [
                argument(n, shape, n in schema.get("required", [])) for n, shape in schema["properties"].items()
            ]
            cells = [f"`{operation['name']}`", operation["role"], operation["description"], ", ".join(arguments)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text("\n".join(lines))
    assert PAGE.read_text() == "\n".join(lines)
