"""A reader's scope as conditions on the ledger's rows. Every read path takes them from here."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, func, or_

from inms.ledger.database import Database
from inms.ledger.tables import pairs
from inms.types import COMMON, COMMON_SPACE, Preference, Scope


class Partition(NamedTuple):
    """Memories that the same readers see, in one domain (None: in all)."""

    domain: str | None
    tenant: str
    space: str = COMMON_SPACE
    kind: str = "pair"
    unreviewed: bool = False

    def rows(self) -> list[ColumnElement[bool]]:
        """Whatever is in the partition or has left it: review moves a memory out of an unreviewed one."""
        if self.domain is None:
            # Adding "" keeps SQLite to the index on seq.
            return [
                pairs.c.tenant == self.tenant,
                pairs.c.space + "" == self.space,
                pairs.c.kind == self.kind,
            ]
        return [pairs.c[name] == getattr(self, name) for name in ("domain", "tenant", "space", "kind")]

    def holds(self) -> ColumnElement[bool]:
        return and_(pairs.c.status == "accepted", pairs.c.unreviewed == self.unreviewed)


def partitions_of(scope: Scope) -> list[Partition]:
    return [
        Partition(domain, tenant, space, scope.kind, unreviewed)
        for domain in ((None,) if scope.domains is None else scope.domains)
        for tenant in {COMMON, scope.tenant}
        for space in scope.spaces
        for unreviewed in {False, scope.unreviewed}
    ]


def wanted(scope: Scope) -> list[ColumnElement[bool]]:
    """What narrows the scope within its partitions. For most readers, nothing."""
    kept = [
        or_(pairs.c.space != space, pairs.c.created_at >= since) for space, since in scope.kept_since.items()
    ]
    return kept + _preferred(scope.preference)


def is_handed(database: Database, scope: Scope) -> ColumnElement[bool]:
    return database.among(pairs.c.parent_id if scope.kind == "step" else pairs.c.id, list(scope.handed))


def readable_if_granted(scope: Scope) -> ColumnElement[bool]:
    """All that decides a read but the space and the domain. A handover lifts only those two."""
    reviewed = [] if scope.unreviewed else [~pairs.c.unreviewed]
    return and_(
        pairs.c.status == "accepted", pairs.c.tenant.in_({COMMON, scope.tenant}), *reviewed, *wanted(scope)
    )


def readable(database: Database, scope: Scope) -> ColumnElement[bool]:
    """For reads by id, in any domain."""
    granted = or_(database.among(pairs.c.space, list(scope.spaces)), is_handed(database, scope))
    return and_(granted, readable_if_granted(scope))


def _preferred(preference: Preference) -> list[ColumnElement[bool]]:
    only = [func.coalesce(pairs.c[name], "").in_(values) for name, values in preference.only.items()]
    others = [func.coalesce(pairs.c[name], "").not_in(values) for name, values in preference.exclude.items()]
    sure = [func.coalesce(pairs.c.confidence, 1) >= preference.min_confidence]
    return only + others + (sure if preference.min_confidence else [])
