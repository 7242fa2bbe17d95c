"""Alembic's entry point. The connection comes with its transaction already open."""

from alembic import context

from inms.ledger.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
