"""Tells a mistyped name from one that merely has nothing to show."""

from difflib import get_close_matches

from sqlalchemy import exists, select

from inms.errors import InputError
from inms.ledger.database import Database
from inms.ledger.tables import pairs
from inms.limits import checked_name
from inms.types import NO_TENANT


def require_known(database: Database, **names: str | None) -> None:
    """Each is a tenant, domain, author or space. A tenant may have runs and no memory, so any table counts."""
    with database.read() as connection:
        for what, name in names.items():
            if name is None:
                continue
            checked_name(name, what)
            columns = [table.c[what] for table in pairs.metadata.tables.values() if what in table.c]
            if any(connection.scalar(select(exists().where(column == name))) for column in columns):
                continue
            known = {each for column in columns for each in connection.scalars(select(column).distinct())}
            folded = {each.casefold(): each for each in sorted(known - {None, NO_TENANT})}
            closest = get_close_matches(name.strip().casefold(), folded, n=1)
            remedy = (
                f"Did you mean {folded[closest[0]]!r}?" if closest else "Check the name with `inms list`."
            )
            raise InputError(f"The pool has nothing of the {what} {name!r}. {remedy}")
