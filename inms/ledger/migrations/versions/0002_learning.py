"""What the retriever has learned, and the feedback that it learns from."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("inms_state", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("inms_state", sa.Column("learned_space", sa.Text))
    op.add_column("inms_state", sa.Column("learned_seq", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "inms_rankers",
        sa.Column("domain", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("ranker", sa.JSON, nullable=False),
    )
    op.create_table(
        "inms_producers",
        sa.Column("domain", sa.Text, primary_key=True),
        sa.Column("author", sa.Text, primary_key=True),
        sa.Column("evidence", sa.JSON, nullable=False),
    )
    op.create_table(
        "inms_feedback",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("pair_id", sa.Text),
        sa.Column("shares", sa.JSON, nullable=False),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("learned", sa.Boolean, nullable=False),
    )
    op.create_index("inms_feedback_to_learn", "inms_feedback", ["learned", "created_at"])
    op.create_index("inms_feedback_by_run", "inms_feedback", ["run_id"])
