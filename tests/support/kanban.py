"""Boards as Veritas Kanban leaves them on disk."""

from pathlib import Path

import pytest
import yaml

SAMPLES = Path(__file__).parents[3] / "shared/data/veritas-kanban"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="../shared/data is not beside this clone")


def task_file(root, task_id="task_20270102_abc123", *, folder="active", description="", **fields):
    at = "2027-01-02T07:27:18.815Z"
    fields = {
        "id": task_id,
        "title": "A task",
        "type": "code",
        "status": "todo",
        "created": at,
        "updated": at,
        **fields,
    }
    (path := root / "tasks" / folder / f"{task_id}-slug.md").parent.mkdir(parents=True, exist_ok=True)
    frontmatter = yaml.dump(fields, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    path.write_text(f"---\n{frontmatter}---\n{description}")
    return path
