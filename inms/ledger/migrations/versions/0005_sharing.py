"""Whose an answer is, which passages it rests on, and when it expires. Existing memories stay shared with all."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("user_id", "sharing", "task"):
        op.add_column("inms_pairs", sa.Column(name, sa.Text))
    for name, default in (("share", "all"), ("audience", "")):
        op.add_column("inms_pairs", sa.Column(name, sa.Text, nullable=False, server_default=default))
    op.add_column("inms_pairs", sa.Column("passages", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("inms_pairs", sa.Column("expires_at", sa.Double))
    op.add_column(
        "inms_pairs", sa.Column("expiry_is_fixed", sa.Boolean, nullable=False, server_default=sa.false())
    )
    for name in ("user_id", "sharing", "withheld"):
        op.add_column("inms_runs", sa.Column(name, sa.Text))
    op.create_index("inms_pairs_by_audience", "inms_pairs", ["audience", "seq"])
    op.create_index("inms_outcomes_by_pair", "inms_outcomes", ["pair_id"])
    op.create_index("inms_runs_by_sharing", "inms_runs", ["sharing", "withheld"])
    decided = sa.text("sharing IS NOT NULL")
    op.create_index(
        "inms_pairs_by_sharing",
        "inms_pairs",
        ["sharing", "kind"],
        sqlite_where=decided,
        postgresql_where=decided,
    )
    op.create_table(
        "inms_passages",
        sa.Column("pair_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("document", sa.Text),
        sa.Column("source", sa.Text),
        sa.Column("public", sa.Boolean, nullable=False),
    )
    for name in ("digest", "document", "source"):
        op.create_index(f"inms_passages_by_{name}", "inms_passages", [name])
