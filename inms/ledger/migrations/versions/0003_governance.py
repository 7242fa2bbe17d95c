"""Provenance, spaces, grants, lineage, conflicts, retractions and the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_REFUSAL = "'the audit trail is append-only'"


def upgrade() -> None:
    op.add_column("inms_state", sa.Column("rules", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("inms_state", sa.Column("policy", sa.JSON))
    # Earlier indexes count as edition 0, so they are rebuilt, with each memory's space and kind.
    op.add_column("inms_state", sa.Column("edition", sa.BigInteger, nullable=False, server_default="1"))
    _widen_pairs()
    _add_access()
    _add_lineage()
    _add_oversight()
    _add_audit()


def _widen_pairs() -> None:
    for name in (
        "parent_id",
        "evidence",
        "instructions",
        "rubric",
        "grant_id",
        "label",
        "reviewer",
        "superseded_by",
    ):
        op.add_column("inms_pairs", sa.Column(name, sa.Text))
    for name in ("unreviewed", "needs_review", "clashed"):
        op.add_column("inms_pairs", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("inms_pairs", sa.Column("kind", sa.Text, nullable=False, server_default="pair"))
    op.add_column("inms_pairs", sa.Column("space", sa.Text, nullable=False, server_default="common"))
    op.add_column("inms_pairs", sa.Column("confidence", sa.Double))
    op.add_column("inms_pairs", sa.Column("depth", sa.Integer, nullable=False, server_default="0"))
    op.add_column("inms_pairs", sa.Column("derived_from", sa.JSON, nullable=False, server_default="[]"))
    for name in ("once", "by_partition", "by_status"):
        op.drop_index(f"inms_pairs_{name}", "inms_pairs")
    op.create_index(
        "inms_pairs_once", "inms_pairs", ["fingerprint", "tenant", "domain", "space"], unique=True
    )
    op.create_index("inms_pairs_by_partition", "inms_pairs", ["domain", "tenant", "space", "kind", "seq"])
    op.create_index("inms_pairs_by_status", "inms_pairs", ["status", "kind", "created_at", "id"])
    op.create_index("inms_pairs_by_space", "inms_pairs", ["space", "status", "kind", "unreviewed"])
    op.create_index(
        "inms_pairs_by_author", "inms_pairs", ["author", "domain", "kind", "status", "created_at", "score"]
    )
    steps = sa.text("parent_id IS NOT NULL")
    op.create_index(
        "inms_pairs_by_parent", "inms_pairs", ["parent_id"], sqlite_where=steps, postgresql_where=steps
    )


def _add_access() -> None:
    op.create_table(
        "inms_spaces",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("everyone", sa.Text, nullable=False),
        sa.Column("quota", sa.BigInteger),
        sa.Column("retention_days", sa.Double),
        sa.Column("review", sa.Boolean, nullable=False),
        sa.Column("ended_at", sa.Double),
    )
    op.create_table(
        "inms_grants",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("space", sa.Text),
        sa.Column("right", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("memory_ids", sa.JSON, nullable=False),
        sa.Column("granted_by", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
        sa.Column("policy_entry", sa.Text),
    )
    op.create_index("inms_grants_by_agent", "inms_grants", ["agent"])
    op.create_table(
        "inms_instructions",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )


def _add_lineage() -> None:
    elements = "json_each" if op.get_bind().dialect.name == "sqlite" else "json_array_elements_text"
    for name, used, user, table, listed in (
        ("lineage", "source_id", "pair_id", "inms_pairs", "sources"),
        ("uses", "memory_id", "run_id", "inms_runs", "memory_ids"),
    ):
        op.create_table(
            f"inms_{name}",
            sa.Column(used, sa.Text, primary_key=True),
            sa.Column(user, sa.Text, primary_key=True),
        )
        op.create_index(f"inms_{name}_by_{user.removesuffix('_id')}", f"inms_{name}", [user])
        op.execute(
            f"INSERT INTO inms_{name} ({used}, {user}) "
            f"SELECT DISTINCT listed.value, {table}.id FROM {table}, {elements}({table}.{listed}) AS listed"
        )


def _add_oversight() -> None:
    op.create_table(
        "inms_conflicts",
        sa.Column("older_id", sa.Text, primary_key=True),
        sa.Column("newer_id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("dismissed", sa.Boolean, nullable=False),
    )
    op.create_index("inms_conflicts_by_newer", "inms_conflicts", ["newer_id"])
    op.create_table(
        "inms_retractions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("criteria", sa.JSON, nullable=False),
        sa.Column("derived_ids", sa.JSON, nullable=False),
        sa.Column("run_ids", sa.JSON, nullable=False),
        sa.Column("undone_at", sa.Double),
    )
    op.create_table(
        "inms_retracted",
        sa.Column("retraction_id", sa.Text, primary_key=True),
        sa.Column("pair_id", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
    )
    op.create_index("inms_retracted_by_pair", "inms_retracted", ["pair_id"])


def _add_audit() -> None:
    op.create_table(
        "inms_audit",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("detail", sa.JSON, nullable=False),
    )
    op.create_index("inms_audit_by_subject", "inms_audit", ["subject"])
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER inms_audit_no_{change.lower()} BEFORE {change} ON inms_audit "
                f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
            )
    else:
        op.execute(
            "CREATE OR REPLACE FUNCTION inms_audit_refuse() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$"
        )
        op.execute(
            "CREATE TRIGGER inms_audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON inms_audit "
            "FOR EACH STATEMENT EXECUTE FUNCTION inms_audit_refuse()"
        )
