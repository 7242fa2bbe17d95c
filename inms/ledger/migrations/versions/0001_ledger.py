"""The ledger: pairs, runs, workers and the judge's budget."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    state = op.create_table(
        "inms_state",
        sa.Column("ledger_id", sa.Text, primary_key=True),
        sa.Column("head", sa.BigInteger, nullable=False),
        sa.Column("space", sa.Text),
        sa.Column("embedder", sa.Text),
        sa.Column("probe", sa.LargeBinary),
    )
    op.bulk_insert(state, [{"ledger_id": uuid.uuid4().hex, "head": 0}])
    op.create_table(
        "inms_pairs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("domain", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("score", sa.Double),
        sa.Column("standing", sa.Double, nullable=False, server_default="0"),
        sa.Column("owner", sa.Text),
        sa.Column("rigour", sa.Integer, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("retry_at", sa.Double),
        sa.Column("vector", sa.LargeBinary),
        sa.Column("prompt", sa.Text, nullable=False),
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("run_id", sa.Text),
        sa.Column("sources", sa.JSON, nullable=False),
        sa.Column("judge", sa.Text),
        sa.Column("gate", sa.Text),
        sa.Column("reason", sa.Text, nullable=False, server_default=""),
        sa.Column("ranges", sa.JSON),
    )
    op.create_index("inms_pairs_once", "inms_pairs", ["fingerprint", "tenant", "domain"], unique=True)
    op.create_index("inms_pairs_by_seq", "inms_pairs", ["seq"], unique=True)
    op.create_index("inms_pairs_by_partition", "inms_pairs", ["domain", "tenant", "seq"])
    op.create_index("inms_pairs_by_status", "inms_pairs", ["status", "created_at", "id"])
    op.create_table(
        "inms_runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("domain", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("memory_ids", sa.JSON, nullable=False),
        sa.Column("held_out", sa.Boolean, nullable=False),
        sa.Column("pair_id", sa.Text),
        sa.Column("status", sa.Text),
        sa.Column("reason", sa.Text),
    )
    op.create_index("inms_runs_by_time", "inms_runs", ["created_at"])
    op.create_table(
        "inms_workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("alive_until", sa.Double, nullable=False),
    )
    op.create_table(
        "inms_judge_calls",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("calls", sa.Integer, nullable=False),
    )
    op.create_table(
        "inms_staged_vectors",
        sa.Column("pair_id", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )
