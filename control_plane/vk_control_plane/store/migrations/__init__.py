"""Brings a database up to the current schema. Alembic is slow and large, so it is loaded only for an upgrade."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from vk_control_plane.store import blank
from vk_schemas import Refusal

_HERE = Path(__file__).parent


def migrate(connection: Connection) -> None:
    """Run inside a transaction: a migration happens whole or not at all."""
    known = sorted(path.name.partition("_")[0] for path in _HERE.glob("versions/[0-9]*.py"))
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current is None:
        blank.create(connection, known[-1])
        return
    if current not in known:
        raise Refusal(f"The database was written by a newer Veritas (schema {current}). Upgrade Veritas to open it.")

    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    command.upgrade(settings, "head")
