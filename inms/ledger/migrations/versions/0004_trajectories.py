"""The guidance that agents were given, what came of it, and the rankers learned from that."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    logs: dict[str, list[sa.Column[Any]]] = {
        "inms_guidance": [
            sa.Column("memory_id", sa.Text, nullable=False),
            sa.Column("step", sa.Integer, nullable=False),
            sa.Column("features", sa.JSON, nullable=False),
            sa.Column("run_id", sa.Text),
            sa.Column("trail", sa.Text),
        ],
        "inms_branches": [
            sa.Column("memory_id", sa.Text, nullable=False),
            sa.Column("step", sa.Integer, nullable=False),
            sa.Column("features", sa.JSON, nullable=False),
            sa.Column("point", sa.Text, nullable=False),
            sa.Column("task", sa.Text, nullable=False),
            sa.Column("utility", sa.Double, nullable=False),
        ],
        "inms_outcomes": [
            sa.Column("run_id", sa.Text, nullable=False),
            sa.Column("task", sa.Text, nullable=False),
            sa.Column("score", sa.Double),
            sa.Column("pair_id", sa.Text),
        ],
    }
    for name, own_columns in logs.items():
        op.create_table(
            name,
            sa.Column("id", sa.Text, primary_key=True),
            sa.Column("consumer", sa.Text, nullable=False),
            sa.Column("domain", sa.Text, nullable=False),
            sa.Column("tenant", sa.Text, nullable=False),
            sa.Column("created_at", sa.Double, nullable=False),
            *own_columns,
        )
    op.create_index("inms_guidance_by_run", "inms_guidance", ["run_id"])
    op.create_index("inms_guidance_by_trail", "inms_guidance", ["trail"])
    op.create_index("inms_guidance_by_memory", "inms_guidance", ["memory_id"])
    op.create_index("inms_branches_by_time", "inms_branches", ["domain", "created_at"])
    op.create_index("inms_outcomes_by_time", "inms_outcomes", ["domain", "created_at"])
    op.create_table(
        "inms_step_rankers",
        sa.Column("domain", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Text),
        sa.Column("trained", sa.JSON(none_as_null=True)),
    )
