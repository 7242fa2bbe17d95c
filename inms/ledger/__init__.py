"""The SQL database that holds the truth: connections, tables, migrations and the sequence of changes."""
