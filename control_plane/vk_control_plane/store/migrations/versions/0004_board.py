"""The whole board: shelves, a task's other fields, managed lists, notes, notifications, files and search."""

import json
from datetime import datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_DOCUMENT = sa.JSON(none_as_null=True)
_FACET_INDEXES = {
    "status": (["status", "number", "type", "project", "sprint"], ""),
    "type": (["type", "number"], ""),
    "project": (["project", "number", "status", "type", "sprint"], " AND project IS NOT NULL"),
    "sprint": (["sprint", "number", "status", "type", "project"], " AND sprint IS NOT NULL"),
}
_BUILT_IN = {
    "task-types": {"code": "Code", "research": "Research", "content": "Content", "automation": "Automation"},
    "columns": {"todo": "To Do", "in-progress": "In Progress", "blocked": "Blocked", "done": "Done"},
}


def _index(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    op.create_index(name, table, columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _task_id(*, key: bool = False) -> sa.Column[str]:
    return sa.Column("task_id", sa.Text(), sa.ForeignKey("tasks.id"), primary_key=key)


def upgrade() -> None:
    _widen_tasks()
    _make_notes()
    _make_lists()
    op.add_column("dependencies", sa.Column("unlisted", sa.Boolean()))
    _index("events_of_board", "events", ["number", "at"], "attempt_id IS NULL")
    _index("events_by_task", "events", ["task_id", "number"], "attempt_id IS NULL")
    op.create_table(
        "tags",
        _task_id(key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
    )
    op.create_index("tagged", "tags", ["kind", "value", "task_id"])
    op.create_table(
        "notifications",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("recipient", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), unique=True),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    op.create_index("notifications_by_recipient", "notifications", ["recipient", "delivered", "number"])
    op.create_table(
        "files",
        _task_id(key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    for name in ("roster", "marks"):
        op.create_table(
            name, sa.Column("id", sa.Text(), primary_key=True), sa.Column("document", _DOCUMENT, nullable=False)
        )
    op.execute("CREATE VIRTUAL TABLE search USING fts5(terms, tokenize=ascii, detail=none, columnsize=0)")
    op.execute("INSERT INTO search (search, rank) VALUES ('automerge', 2)")  # a search visits every segment


def _widen_tasks() -> None:
    op.alter_column("tasks", "description", new_column_name="earlier")  # so that the new one comes last
    op.add_column("tasks", sa.Column("shelf", sa.Text()))
    op.add_column("tasks", sa.Column("comments", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("tasks", sa.Column("details", _DOCUMENT, nullable=False, server_default="{}"))
    op.add_column("tasks", sa.Column("description", sa.Text(), nullable=False, server_default=""))
    op.execute(
        "UPDATE tasks SET description = earlier, earlier = '', "
        "comments = (SELECT count(*) FROM comments WHERE task_id = tasks.id)"
    )
    database = op.get_bind()
    shelved = "SELECT id, archived_at, deleted_at, updated_by FROM tasks WHERE archived_at IS NOT NULL"
    for task_id, archived, deleted, actor in database.execute(sa.text(shelved)).all():
        purge = (datetime.fromisoformat(archived) + timedelta(days=30)).isoformat(timespec="milliseconds")
        deletion = {"deletedAt": deleted, "deletedBy": actor, "purgeAfter": purge.replace("+00:00", "Z")}
        database.execute(
            sa.text("UPDATE tasks SET shelf = :shelf, details = :details WHERE id = :id"),
            {
                "id": task_id,
                "shelf": "deleted" if deleted else "archived",
                "details": json.dumps(deletion if deleted else {"archivedAt": archived}),
            },
        )
    for facet, (columns, also) in _FACET_INDEXES.items():
        op.drop_index(f"tasks_by_{facet}", "tasks")
        _index(f"tasks_by_{facet}", "tasks", columns, f"shelf IS NULL{also}")
    for column in ("earlier", "archived_at", "deleted_at"):
        op.drop_column("tasks", column)
    unfinished = "shelf IS NULL AND status <> 'done'"
    _index("tasks_by_urgency", "tasks", ["priority", "number", "status", "project"], unfinished)
    _index("tasks_by_shelf", "tasks", ["shelf", "number"], "shelf IS NOT NULL")


def _make_notes() -> None:
    op.create_table(
        "notes",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        _task_id(),
        sa.Column("author", sa.Text()),
        sa.Column("created", sa.Text(), nullable=False),
        sa.Column("details", _DOCUMENT, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.execute(
        "INSERT INTO notes (id, kind, task_id, author, created, details, text) "
        "SELECT id, 'comment', task_id, author, created, '{}', text FROM comments ORDER BY number"
    )
    op.drop_table("comments")
    op.create_index("notes_by_task", "notes", ["task_id", "kind", "number"])
    _index("messages_by_id", "notes", ["id"], "task_id IS NULL", unique=True)


def _make_lists() -> None:
    items = op.create_table(
        "items",
        sa.Column("list", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("folded", sa.Text(), nullable=False),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    op.create_index("items_by_label", "items", ["list", "folded"])
    op.create_table(
        "aliases",
        sa.Column("list", sa.Text(), primary_key=True),
        sa.Column("alias", sa.Text(), primary_key=True),
        sa.Column("item_id", sa.Text(), nullable=False),
    )
    op.create_index("tallies_by_project", "tallies", ["project", "status", "sprint"])
    op.create_index("tallies_by_sprint", "tallies", ["sprint", "status"])
    for name, labels in _BUILT_IN.items():
        for order, (item_id, label) in enumerate(labels.items()):
            document = {"id": item_id, "label": label, "order": order, "isDefault": True}
            op.execute(items.insert().values(list=name, id=item_id, folded=label.casefold(), document=document))
