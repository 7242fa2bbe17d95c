"""The statements that bypass SQLAlchemy store and read what it would."""

import pytest
from sqlalchemy import bindparam, insert, select

from inms.errors import StorageError
from inms.ledger.driver import insert_rows
from inms.ledger.tables import audit, runs


def test_plain_rows_are_what_was_inserted(open_pool):
    database = open_pool()._parts.database
    common = {"agent": "ann", "domain": "general", "tenant": "", "created_at": 1.5, "held_out": True}
    first = common | {"id": "1", "memory_ids": ("a", "五 ' \" ?"), "user": "jo"}
    second = common | {"id": "2", "memory_ids": [], "saw_unverified": True}
    put = database.insert(runs).on_conflict_do_nothing().returning(runs.c.id)
    with database.write() as connection:
        assert [insert_rows(connection, put, rows) for rows in ([first], [second], [first], [])] == [
            ["1"],
            ["2"],
            [],
            [],
        ]
    query = select(*runs.c["id", "user", "saw_unverified", "memory_ids"]).order_by(runs.c.id)
    query = query.where(runs.c.agent == bindparam("agent"), runs.c.held_out)
    expected = [("1", "jo", False, ["a", "五 ' \" ?"]), ("2", None, True, [])]
    assert (
        list(database.plain_rows(query, agent="ann")) == list(database.rows(query, agent="ann")) == expected
    )


def test_an_insert_is_undone_with_its_transaction(open_pool):
    database = open_pool()._parts.database
    row = {"id": "1", "at": 0, "actor": "ann", "action": "tried", "subject": "it", "detail": {}}
    with pytest.raises(StorageError), database.write() as connection:
        insert_rows(connection, insert(audit), [row, row])
    assert not database.plain_rows(select(audit.c.id).where(audit.c.action == "tried"))
