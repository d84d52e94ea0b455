"""Conversations, the orders given to a run, and what probes have found out about agents."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "probes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
    )
    op.create_table(
        "orders",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("attempt_id", sa.Text(), sa.ForeignKey("attempts.id"), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("delivered", sa.Boolean()),
        sa.Column("text", sa.Text(), nullable=False),
    )
    op.create_index("orders_by_attempt", "orders", ["attempt_id", "number"])
    op.add_column("launches", sa.Column("runtime", sa.JSON(none_as_null=True)))
    op.add_column("attempts", sa.Column("conversation", sa.JSON(none_as_null=True)))
    op.add_column("attempts", sa.Column("request_key", sa.Text()))
    keyed = sa.text("request_key IS NOT NULL")
    op.create_index(
        "one_run_per_request", "attempts", ["request_key"], unique=True, sqlite_where=keyed, postgresql_where=keyed
    )
