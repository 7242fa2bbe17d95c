"""`--check` and `--share`, for the commands that write."""

from __future__ import annotations

import json
import pkgutil
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from inms.errors import InputError

if TYPE_CHECKING:
    from inms.types import Check

_FORMS = "MODULE:FUNCTION, one_of=A,B,C, matches_schema=FILE.json, matches_schema=MODULE:MODEL or sql_runs=DATABASE"


class Share(StrEnum):
    ALL = "all"
    VERIFIED = "verified"


CheckOption = Annotated[
    str | None, Option("--check", metavar="CHECK", help=f"Test each answer before the judge: {_FORMS}.")
]
ShareOption = Annotated[
    Share, Option(case_sensitive=False, help="With verified, a pair is held until something verifies it.")
]


def check_named(name: str | None) -> Check | None:
    if name is None:
        return None
    from inms import checks

    kind, equals, argument = (part.strip() for part in name.partition("="))
    match kind.replace("-", "_"):
        case "one_of" if argument:
            return checks.one_of([label.strip() for label in argument.split(",") if label.strip()])
        case "matches_schema" if argument:
            return checks.matches_schema(
                _imported(argument) if _is_reference(argument) else _schema(argument)
            )
        case "sql_runs" if argument:
            return checks.sql_runs(argument)
        case _ if not equals and _is_reference(kind):
            return _function(kind)
    # What follows "=" may be a database's address, with its password.
    raise InputError(f"--check cannot be {kind + equals!r}. Write one of: {_FORMS}.")


def _is_reference(text: str) -> bool:
    module, _, attribute = text.partition(":")
    return all(name.isidentifier() for name in (*module.split("."), *attribute.split(".")))


def _function(reference: str) -> Check:
    from inms.errors import SettingsError
    from inms.settings import checked_check

    function: Check = _imported(reference)
    try:
        checked_check(function if callable(function) else reference)
    except SettingsError:
        raise InputError(
            f"--check names {reference}, which is not a function of two arguments, the question and the answer."
        ) from None
    return function


def _imported(reference: str) -> Any:
    # Last, so that a file in the working folder cannot take the place of a library.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        with redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(reference)
    except Exception as error:
        raise InputError(
            f"--check could not load {reference} ({type(error).__name__}: {error}). "
            "The module must be installed, in the working folder, or on PYTHONPATH."
        ) from error


def _schema(file: str) -> Any:
    try:
        return json.loads(Path(file).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"--check could not read a JSON schema from {file}: {error}") from error
