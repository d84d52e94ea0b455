"""The schema as it is now. `migrations/` adds up to this, and a test holds the two together.

Only the full-text index is in `blank` instead, since it differs by database.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()

RowNumber = BigInteger().with_variant(Integer, "sqlite")
Document = JSON(none_as_null=True)

FACETS = ("status", "type", "project", "sprint")  # what tasks are filtered and counted by
_ON_BOARD = "shelf IS NULL"


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    condition = text(where)
    return Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


tasks = Table(
    "tasks",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("suffix", Text, nullable=False),  # the end of the id, which is what people type
    Column("title", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("priority", Text, nullable=False),
    Column("project", Text),
    Column("sprint", Text),
    Column("shelf", Text),  # where it is if not on the board: backlog, archived or deleted
    Column("repo", Text),
    Column("base_branch", Text),
    Column("search_path", Text),  # the PATH of the client that last started it
    Column("commit_policy", Text),
    Column("verify", Document),
    Column("revision", Integer, nullable=False),
    Column("created", Text, nullable=False),
    Column("updated", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("updated_by", Text, nullable=False),
    Column("comments", Integer, nullable=False),  # how many
    # Last, so that reading a list never pages through them.
    Column("details", Document, nullable=False),  # every other field, as clients see it
    Column("description", Text, nullable=False),
    Index("tasks_by_suffix", "suffix"),
    # The columns after `number` let a list apply its other filters without visiting the table.
    partial_index("tasks_by_status", "status", "number", "type", "project", "sprint", where=_ON_BOARD),
    partial_index("tasks_by_type", "type", "number", where=_ON_BOARD),
    partial_index(
        "tasks_by_project",
        "project",
        "number",
        "status",
        "type",
        "sprint",
        where=f"{_ON_BOARD} AND project IS NOT NULL",
    ),
    partial_index(
        "tasks_by_sprint", "sprint", "number", "status", "type", "project", where=f"{_ON_BOARD} AND sprint IS NOT NULL"
    ),
    partial_index(
        "tasks_by_urgency", "priority", "number", "status", "project", where=f"{_ON_BOARD} AND status <> 'done'"
    ),
    partial_index("tasks_by_shelf", "shelf", "number", where="shelf IS NOT NULL"),
)

# What tasks are looked up by among their `details`, from which these rows are derived.
tags = Table(
    "tags",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Index("tagged", "kind", "value", "task_id"),
)

# Projects, sprints, task types, columns and templates.
items = Table(
    "items",
    metadata,
    Column("list", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("folded", Text, nullable=False),  # its label, without case
    Column("document", Document, nullable=False),
    Index("items_by_label", "list", "folded"),
)

# How many tasks on the board have each combination, so that counting never reads the tasks. No label is ''.
tallies = Table(
    "tallies",
    metadata,
    *(Column(name, Text, primary_key=True) for name in FACETS),
    Column("tasks", Integer, nullable=False),
    Index("tallies_by_project", "project", "status", "sprint"),
    Index("tallies_by_sprint", "sprint", "status"),
)

# What tasks call a project or sprint besides its id.
aliases = Table(
    "aliases",
    metadata,
    Column("list", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("item_id", Text, nullable=False),
)

dependencies = Table(
    "dependencies",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("depends_on", ForeignKey("tasks.id"), primary_key=True),
    Column("unlisted", Boolean),  # it was imported from `blockedBy`, and is shown there
    Index("dependents", "depends_on"),
)

events = Table(
    "events",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("at", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("task_id", Text),
    Column("attempt_id", Text),
    Column("sequence", Integer),
    Column("redacted", Boolean, nullable=False),
    Column("payload", Text, nullable=False),
    partial_index("events_by_attempt", "attempt_id", "sequence", where="attempt_id IS NOT NULL", unique=True),
    partial_index("events_of_board", "number", "at", where="attempt_id IS NULL"),
    partial_index("events_by_task", "task_id", "number", where="attempt_id IS NULL"),
)

profiles = Table(
    "profiles",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("definition", Document, nullable=False),
)

setups = Table(
    "setups",
    metadata,
    Column("repo", Text, primary_key=True),
    Column("files", Document, nullable=False),
    Column("command", Text),
)

workspaces = Table(
    "workspaces",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("path", Text),  # null once the worktree has been cleaned up
    Column("git_dir", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("base_commit", Text, nullable=False),
    Column("copied", Document, nullable=False),
    Column("leftovers", Document, nullable=False),
    Column("prepared", Boolean, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("parent_id", ForeignKey("attempts.id")),
    Column("agent", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("started", Text, nullable=False),
    Column("ended", Text),
    Column("stop_requested", Boolean, nullable=False),
    Column("handle_hash", Text, nullable=False, unique=True),
    Column("last_sequence", Integer, nullable=False),
    Column("spool_offset", BigInteger, nullable=False),
    Column("usage", Document),
    Column("result", Document),
    Column("conversation", Document),  # null in a run from before schema 0003
    Column("request_key", Text),  # by which a client that lost the answer finds what it started
    partial_index("one_run_per_request", "request_key", where="request_key IS NOT NULL", unique=True),
    CheckConstraint("(ended IS NULL) = (status IN ('queued', 'running', 'waiting'))", name="ended_iff_final"),
    Index("attempts_by_task", "task_id", "number"),
    partial_index("one_active_run_per_task", "task_id", where="ended IS NULL", unique=True),
)

# Apart from `attempts`, whose rows are rewritten for every batch of events.
launches = Table(
    "launches",
    metadata,
    Column("attempt_id", ForeignKey("attempts.id"), primary_key=True),
    Column("manifest", Document, nullable=False),
    Column("envelope", Document, nullable=False),
    Column("runtime", Document),  # null in a run from before schema 0003
)

# What a run has been told to do, other than stop.
orders = Table(
    "orders",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("attempt_id", ForeignKey("attempts.id"), nullable=False),
    Column("action", Text, nullable=False),
    Column("delivered", Boolean),  # null until the runner has said
    Column("text", Text, nullable=False),
    Index("orders_by_attempt", "attempt_id", "number"),
)

approvals = Table(
    "approvals",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("attempt_id", ForeignKey("attempts.id"), nullable=False),
    Column("request_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("action_hash", Text, nullable=False),
    Column("grant_key", Text, nullable=False),
    Column("grants", Text),  # how far the decision reaches beyond this request: `run` or `repository`
    Column("policy_reason", Text, nullable=False),
    Column("risk", Text, nullable=False),
    Column("directory", Text, nullable=False),
    Column("created", Text, nullable=False),
    Column("decided", Text),
    Column("decided_by", Text),
    Column("note", Text),
    Column("action", Document, nullable=False),
    Column("expires", Text),
    Column("answer", Document),  # to a question
    UniqueConstraint("attempt_id", "request_id", name="one_approval_per_request"),
    CheckConstraint("grants IS NULL OR status = 'approved'", name="only_approval_grants"),
    Index("approvals_by_task", "task_id", "number"),
    Index("approvals_by_status", "status", "number"),
    partial_index("standing_grants", "grant_key", where="grants IS NOT NULL"),
)

# Comments and observations on a task; chat messages and broadcasts, which have none.
notes = Table(
    "notes",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("task_id", ForeignKey("tasks.id")),
    Column("author", Text),
    Column("created", Text, nullable=False),
    Column("details", Document, nullable=False),
    Column("text", Text, nullable=False),
    Index("notes_by_task", "task_id", "kind", "number"),
    partial_index("messages_by_id", "id", where="task_id IS NULL", unique=True),
    sqlite_autoincrement=True,  # a reader's mark is a number, so none may be used twice
)

notifications = Table(
    "notifications",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("recipient", Text, nullable=False),
    Column("cause", Text, unique=True),  # so that one thing is told once
    Column("delivered", Boolean, nullable=False),
    Column("document", Document, nullable=False),
    Index("notifications_by_recipient", "recipient", "delivered", "number"),
)

# What the attachments in a task's `details` hold.
files = Table(
    "files",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)


def _documents(name: str) -> Table:
    return Table(name, metadata, Column("id", Text, primary_key=True), Column("document", Document, nullable=False))


settings = _documents("settings")
rules = _documents("rules")
credentials = _documents("credentials")
probes = _documents("probes")
roster = _documents("roster")  # the agents that have registered themselves
marks = _documents("marks")  # how far each reader of the journal or the chat has got

tool_servers = Table(
    "tool_servers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("definition", Document, nullable=False),
    Column("search_path", Text, nullable=False),  # the PATH of the client that defined it
    Column("accepted", Document, nullable=False),  # each tool's digest, as the operator last saw it
    Column("discovery", Document),
)

catalogs = Table(
    "catalogs",
    metadata,
    Column("attempt_id", ForeignKey("attempts.id"), primary_key=True),
    Column("catalog", Document, nullable=False),
    Column("definitions", Document, nullable=False),  # of its servers, as they were at the launch
    Column("health", Document, nullable=False),  # the state of each server's circuit
)

# Calls that a caller may come back for. One that joined another has only `joins`; the other's row tells its fate.
calls = Table(
    "calls",
    metadata,
    Column("attempt_id", ForeignKey("attempts.id"), primary_key=True),
    Column("operation_id", Text, primary_key=True),
    Column("action_hash", Text, nullable=False),
    Column("joins", Text),
    Column("approval_id", ForeignKey("approvals.id"), unique=True),
    Column("state", Text),
    Column("joinable", Boolean, nullable=False),  # it needed a person, and no caller has heard how it ended
    Column("sequence", Integer),  # of the event that recorded its result
    Column("result", Text),
    CheckConstraint("(joins IS NULL) = (state IS NOT NULL)", name="joins_or_has_state"),
    partial_index("one_joinable_call", "attempt_id", "action_hash", where="joinable", unique=True),
)

leases = Table(
    "leases",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("credential_id", Text, nullable=False),
    Column("definition_digest", Text, nullable=False),
    Column("server_id", Text, nullable=False),
    Column("attempt_id", ForeignKey("attempts.id")),  # null for a discovery
    Column("manifest_digest", Text),
    Column("action_hash", Text, nullable=False),
    Column("approval_id", ForeignKey("approvals.id")),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("issued", Text, nullable=False),
    Column("expires", Text, nullable=False),
    Column("uses", Integer, nullable=False),
    Column("max_uses", Integer, nullable=False),
    CheckConstraint("uses <= max_uses", name="never_overdrawn"),
    Index("leases_by_attempt", "attempt_id", "credential_id"),
)
