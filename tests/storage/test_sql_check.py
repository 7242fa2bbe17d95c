"""`sql_runs` on a real PostgreSQL."""

import psycopg
import pytest
from sqlalchemy import create_engine, make_url

from inms import InmsError
from inms.checks import sql_runs
from tests.core.test_checks import CREATE, ENDLESS, NOT_QUERIES, QUERIES
from tests.storage.servers import free_port

WRITES = [
    "WITH gone AS (DELETE FROM city RETURNING name) SELECT * FROM gone",
    "SELECT nextval('ids')",
    "SELECT empty_city()",
    "SELECT * INTO other FROM city",
    "SET TRANSACTION READ WRITE",
]


@pytest.fixture(scope="module")
def url(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(f"{CREATE}; CREATE SEQUENCE ids")
        connection.execute("CREATE FUNCTION empty_city() RETURNS void LANGUAGE sql AS 'DELETE FROM city'")
    return url


@pytest.mark.parametrize("as_engine", [False, True])
def test_queries_run_and_nothing_is_written(url, as_engine):
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    check, wrong = sql_runs(engine if as_engine else url), [*NOT_QUERIES, *WRITES, "SELECT 1 / 0"]
    assert {sql: check("?", sql) for sql in QUERIES + wrong} == dict.fromkeys(QUERIES) | dict.fromkeys(
        wrong, False
    )
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*), (SELECT is_called FROM ids) FROM city").fetchone() == (
            2,
            False,
        )


def test_a_slow_frozen_or_absent_server_cannot_tell(url, postgres):
    check = sql_runs(url, timeout=0.1)
    with pytest.raises(InmsError, match=r"statement timeout|no reply"):
        check("?", ENDLESS.format("count(*)"))
    with postgres.frozen(), pytest.raises(InmsError, match="no reply"):
        check("?", QUERIES[0])
    with pytest.raises(InmsError, match="cannot tell"):
        sql_runs(make_url(url).set(port=free_port()))("?", QUERIES[0])
