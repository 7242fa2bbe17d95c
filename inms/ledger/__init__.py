"""The SQL database that is the source of truth: connections, tables, migrations and the sequence of changes."""
