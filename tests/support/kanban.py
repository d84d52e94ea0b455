"""Boards as Veritas Kanban leaves them on disk."""

from pathlib import Path

import pytest
import yaml

SAMPLES = Path(__file__).parents[3] / "shared/data/veritas-kanban"
TOOLS = """
    list_tasks get_task create_task update_task archive_task delete_task
    start_agent stop_agent cancel_agent_recovery control_agent_conversation
    list_pending_automation list_running_automation start_automation complete_automation
    create_notification get_pending_notifications check_notifications get_summary get_memory_summary
    list_sprints get_sprint create_sprint update_sprint delete_sprint can_delete_sprint reorder_sprints
    get_archive_suggestions close_sprint add_comment list_comments delete_comment
    list_projects get_project create_project update_project delete_project get_project_stats reorder_projects
    list_tool_servers discover_tool_server get_run_tool_catalog call_run_tool
""".split()  # noqa: SIM905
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
