"""Each call to a model that has a teacher."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_NAMES = ("domain", "agent", "setup", "student", "teacher", "answered_by", "reason")
_TOKENS = (
    "student_input",
    "student_output",
    "teacher_input",
    "teacher_output",
    "injected",
    "spared_input",
    "spared_output",
)


def upgrade() -> None:
    op.create_table(
        "inms_taught_calls",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in _NAMES),
        sa.Column("quality", sa.Double, nullable=False),
        sa.Column("signals", sa.JSON(none_as_null=True)),
        sa.Column("chance", sa.Double),
        sa.Column("audit_rate", sa.Double),
        sa.Column("agreed", sa.Boolean),
        *(sa.Column(name, sa.Integer, nullable=False) for name in _TOKENS),
    )
    op.create_index("inms_taught_calls_by_setup", "inms_taught_calls", ["setup", "created_at"])
    op.create_index("inms_taught_calls_by_time", "inms_taught_calls", ["created_at"])
