"""Whether an answer is right: as a function call, as an SQL query, or as text."""

import ast
import re
import sqlite3
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from inms.errors import InputError
from inms.plugin import without_thinking
from inms_apps.evaluation.overlap import token_f1

_QUERY_SECONDS = 2
_MOST_ROWS = 100_000
# A read-only connection alone would still allow ATTACH and VACUUM INTO, which write other files.
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_CODE_FENCE = re.compile(r"```(?:\w*\n)?(.*?)```", re.S)
_SQL_LITERAL = re.compile(r""""[^"]*"|'[^']*'|\b\d+(?:\.\d+)?\b""")


class Grade(NamedTuple):
    """`f1` runs from 0 to 1."""

    right: bool
    f1: float


class TextGrader:
    rule = "An answer is right if it equals the reference, apart from case and spacing."
    f1_name = "Token F1"

    def grade(self, answer: str, reference: str) -> Grade:
        answer = without_thinking(answer)
        return Grade(answer.casefold().split() == reference.casefold().split(), token_f1(answer, reference))

    def kind(self, reference: str) -> str:
        """The first pool takes pairs of each kind in turn."""
        return ""

    def template(self, reference: str) -> str | None:
        """What answers share if they differ only in their values. None if there is no such notion."""
        return None


class CallGrader(TextGrader):
    rule = "A call is right if its name and its set of arguments match the reference. F1 is over those parts."
    f1_name = "Call F1"

    def grade(self, answer: str, reference: str) -> Grade:
        ours, theirs = _call_parts(_code_in(answer)), _call_parts(_code_in(reference))
        return Grade(ours == theirs, 2 * len(ours & theirs) / (len(ours) + len(theirs)))

    def kind(self, reference: str) -> str:
        return reference.partition("(")[0]


class QueryGrader(TextGrader):
    rule = "A query is right if it gives the same rows as the reference, in any order."

    def __init__(self, database: Path) -> None:
        self._address = f"{database.resolve().as_uri()}?mode=ro"
        self._rows = cache(self._run)
        if isinstance(error := self._rows("SELECT count(*) FROM sqlite_master"), sqlite3.Error):
            raise InputError(f"The database {database} cannot be read ({error}). Pass an SQLite file.")

    def grade(self, answer: str, reference: str) -> Grade:
        if isinstance(expected := self._rows(_code_in(reference)), sqlite3.Error):
            raise InputError(
                f"The reference query {reference!r} fails ({expected}). Check --database, or remove that pair."
            )
        return Grade(self._rows(_code_in(answer)) == expected, super().grade(answer, reference).f1)

    def template(self, reference: str) -> str:
        return " ".join(_SQL_LITERAL.sub("?", reference).casefold().split())

    def _run(self, query: str) -> Counter[Any] | sqlite3.Error:
        deadline = time.monotonic() + _QUERY_SECONDS
        try:
            with closing(sqlite3.connect(self._address, uri=True)) as connection:
                connection.set_authorizer(
                    lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
                )
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
                cursor = connection.execute(query)
                rows = cursor.fetchmany(_MOST_ROWS + 1)
        except sqlite3.Error as error:
            return error
        if cursor.description is None:
            return sqlite3.DataError("it is not a query")
        return Counter(rows) if len(rows) <= _MOST_ROWS else sqlite3.DataError(f"over {_MOST_ROWS:,} rows")


def choose_grader(references: Sequence[str], database: Path | None) -> TextGrader:
    if database:
        return QueryGrader(database)
    return CallGrader() if all(_call_parts(_code_in(text)) for text in references) else TextGrader()


def _code_in(answer: str) -> str:
    answer = without_thinking(answer)
    fenced = _CODE_FENCE.search(answer)
    return (fenced[1] if fenced else answer).strip()


def _call_parts(text: str) -> set[tuple[str | int | None, str]]:
    """The name and each argument of a call in Python's syntax. Empty if the text is not one call."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    if not isinstance(call, ast.Call):
        return set()
    arguments = [*enumerate(call.args), *((keyword.arg, keyword.value) for keyword in call.keywords)]
    return {(name, ast.unparse(value)) for name, value in [("", call.func), *arguments]}
