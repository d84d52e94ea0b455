"""A new database, made in one step. A test holds it equal to one that has been through every migration."""

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, insert

from vk_control_plane.store import tables

BUILT_IN = {
    "task-types": {"code": "Code", "research": "Research", "content": "Content", "automation": "Automation"},
    "columns": {"todo": "To Do", "in-progress": "In Progress", "blocked": "Blocked", "done": "Done"},
}
_SEARCH = (
    "CREATE VIRTUAL TABLE search USING fts5(terms, tokenize=ascii, detail=none, columnsize=0)",
    "INSERT INTO search (search, rank) VALUES ('automerge', 2)",  # a search visits every segment
)


def create(connection: Connection, revision: str) -> None:
    tables.metadata.create_all(connection, checkfirst=False)
    for statement in _SEARCH:
        connection.exec_driver_sql(statement)
    for name, labels in BUILT_IN.items():
        for order, (item_id, label) in enumerate(labels.items()):
            document = {"id": item_id, "label": label, "order": order, "isDefault": True}
            row = {"list": name, "id": item_id, "folded": label.casefold(), "document": document}
            connection.execute(insert(tables.items), row)
    key = PrimaryKeyConstraint("version_num", name="alembic_version_pkc")
    version = Table("alembic_version", MetaData(), Column("version_num", String(32)), key)
    version.create(connection)
    connection.execute(insert(version), {"version_num": revision})
