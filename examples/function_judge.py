"""Where an answer can be checked by code, the judge is a function, and no model is called."""

import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

from inms import SharedMemory


def compiles(question: str, query: str) -> bool:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (customer TEXT, total REAL)")
        try:
            database.execute(f"EXPLAIN {query}")
        except sqlite3.Error:
            return False
    return True


with TemporaryDirectory() as folder, SharedMemory(folder, judge=compiles) as pool:
    analyst = pool.agent("analyst", domain="sql")
    for query in ("SELECT sum(amount) FROM orders", "SELECT sum(total) FROM orders"):
        print(f"{analyst.remember('What are all orders worth?', query).status}: {query}")
