"""How each answer was verified, how each run turned out, and a run's other ids."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("inms_pairs", sa.Column("verification", sa.Text, nullable=False, server_default="none"))
    op.add_column("inms_pairs", sa.Column("refuted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("inms_pairs", sa.Column("corrects", sa.Text))
    for name in ("log_probability", "plausibility"):
        op.add_column("inms_pairs", sa.Column(name, sa.Double))
    op.add_column("inms_runs", sa.Column("space", sa.Text))
    op.add_column(
        "inms_runs", sa.Column("saw_unverified", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("inms_runs", sa.Column("outcome", sa.Boolean))
    op.create_table(
        "inms_run_aliases",
        sa.Column("alias", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
    )
    op.create_index("inms_run_aliases_by_run", "inms_run_aliases", ["run_id"])
    for name, table, columns, condition in (
        ("inms_pairs_by_run", "inms_pairs", ["run_id"], "run_id IS NOT NULL"),
        ("inms_runs_by_outcome", "inms_runs", ["domain", "created_at"], "outcome IS NOT NULL"),
    ):
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
    _carry_over()


def _carry_over() -> None:
    """Give stored pairs and runs what is already known of them. No pair changes its status."""
    op.execute(
        "UPDATE inms_pairs SET verification = 'judge' WHERE score IS NOT NULL "
        "AND judge NOT IN ('local', 'none') AND status IN ('accepted', 'review', 'superseded', 'retracted')"
    )
    op.execute(
        "UPDATE inms_pairs SET verification = 'outcome' "
        "WHERE standing > 0 AND id IN (SELECT pair_id FROM inms_feedback WHERE good)"
    )
    op.execute(
        "UPDATE inms_pairs SET plausibility = 0.5 "
        "WHERE kind = 'pair' AND verification = 'none' AND run_id IS NOT NULL"
    )
    # An answer that was itself marked bad is no longer injected by default.
    op.execute(
        "UPDATE inms_pairs SET plausibility = 0, verification = 'none' WHERE kind = 'pair' AND standing < 0 "
        "AND id IN (SELECT pair_id FROM inms_feedback WHERE NOT good)"
    )
    op.execute(
        "UPDATE inms_runs SET outcome = (SELECT good FROM inms_feedback WHERE run_id = inms_runs.id "
        "ORDER BY inms_feedback.created_at DESC LIMIT 1) "
        "WHERE id IN (SELECT run_id FROM inms_feedback)"
    )
