"""What a reader may see, and the same as conditions on the ledger's rows. Every read takes them from here."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, and_, exists, func, or_

from inms.access.audiences import EVERYONE
from inms.errors import InputError
from inms.ledger.database import Database
from inms.ledger.tables import IS_TRUSTED, pairs, passages
from inms.limits import checked_confidence
from inms.options import ProvenanceOptions
from inms.settings import Discount, Filter
from inms.types import COMMON_SPACE, NO_TENANT, Passage

_FILTER = TypeAdapter(Filter)
_DISCOUNT = TypeAdapter(Discount)


class Preference(NamedTuple):
    """The memories that a reader leaves out or ranks lower, by where they came from."""

    only: Mapping[str, Sequence[str]] = {}
    exclude: Mapping[str, Sequence[str]] = {}
    discount: Mapping[str, Mapping[str, float]] = {}
    min_confidence: float = 0


class Scope(NamedTuple):
    """What a reader sees: common memories and its tenant's, in these spaces and domains (None: in all).

    `kept_since` gives the age limit of each space that has a retention period. `handed` are the ids of the
    memories that were handed to the reader, which may be in any space and domain.
    """

    domains: tuple[str, ...] | None
    tenant: str
    spaces: tuple[str, ...] = (COMMON_SPACE,)
    kept_since: Mapping[str, float] = {}
    handed: tuple[str, ...] = ()
    unreviewed: bool = False
    kind: str = "pair"
    preference: Preference = Preference()
    # The audiences that the reader is in, besides everyone, and the passages that it has (None: do not check).
    audiences: tuple[str, ...] = ()
    passages: Sequence[Passage] | None = None
    # Memories that expired by this time are left out.
    now: float | None = None
    # Leaves out the unchecked answers of models.
    trusted_only: bool = False


class Partition(NamedTuple):
    """Memories that the same readers see, in one domain (None: in all)."""

    domain: str | None
    tenant: str
    space: str = COMMON_SPACE
    kind: str = "pair"
    unreviewed: bool = False
    audience: str = EVERYONE

    def rows(self) -> list[ColumnElement[bool]]:
        """Conditions for rows that are or were in the partition. Review moves a memory out of an unreviewed one."""
        if self.audience:
            # Adding "" keeps SQLite to the index on audience.
            names = ("tenant", "space", "kind", *(["domain"] if self.domain else []))
            return [
                pairs.c.audience == self.audience,
                *(pairs.c[name] + "" == getattr(self, name) for name in names),
            ]
        if self.domain is None:
            # Adding "" makes SQLite use the index on seq.
            return [
                pairs.c.tenant == self.tenant,
                pairs.c.space + "" == self.space,
                pairs.c.kind == self.kind,
            ]
        return [pairs.c[name] == getattr(self, name) for name in ("domain", "tenant", "space", "kind")]

    def holds(self) -> ColumnElement[bool]:
        return and_(
            pairs.c.status == "accepted",
            pairs.c.unreviewed == self.unreviewed,
            pairs.c.audience + "" == self.audience,
        )


def checked_preference(options: ProvenanceOptions) -> Preference:
    return Preference(
        _checked(_FILTER, options.get("only"), "only", '{"author": ["alice"]}'),
        _checked(_FILTER, options.get("exclude"), "exclude", '{"author": ["alice"]}'),
        _checked(_DISCOUNT, options.get("discount"), "discount", '{"author": {"alice": 0.2}}'),
        checked_confidence(options.get("min_confidence"), "min_confidence") or 0,
    )


def partitions_of(scope: Scope) -> list[Partition]:
    return [
        Partition(domain, tenant, space, scope.kind, unreviewed, audience)
        for audience in {EVERYONE, *scope.audiences}
        for domain in ((None,) if scope.domains is None else scope.domains)
        for tenant in {NO_TENANT, scope.tenant}
        for space in scope.spaces
        for unreviewed in {False, scope.unreviewed}
    ]


def narrowing_conditions(database: Database, scope: Scope) -> list[ColumnElement[bool]]:
    """Conditions within the partitions: retention, expiry, passages and the reader's filters."""
    conditions = filter_conditions(scope)
    if scope.now is not None:
        conditions.append(unexpired(scope.now))
    if seen := passage_values(scope):
        conditions.append(has_passages(database, **seen))
    return conditions


def filter_conditions(scope: Scope) -> list[ColumnElement[bool]]:
    """Retention and the reader's filters. Most reads have none."""
    kept = [
        or_(pairs.c.space != space, pairs.c.created_at >= since) for space, since in scope.kept_since.items()
    ]
    if scope.trusted_only:
        kept.append(IS_TRUSTED)
    return kept + _preferred(scope.preference)


def unexpired(now: float | ColumnElement[float]) -> ColumnElement[bool]:
    return or_(pairs.c.expires_at.is_(None), pairs.c.expires_at > now)


def is_handed(database: Database, scope: Scope) -> ColumnElement[bool]:
    return database.among(pairs.c.parent_id if scope.kind == "step" else pairs.c.id, list(scope.handed))


def readable_if_granted(database: Database, scope: Scope) -> ColumnElement[bool]:
    """Every condition for a read except space and domain, which are the two that a handover bypasses."""
    reviewed = [] if scope.unreviewed else [~pairs.c.unreviewed]
    return and_(
        pairs.c.status == "accepted",
        pairs.c.tenant.in_({NO_TENANT, scope.tenant}),
        *reviewed,
        pairs.c.audience.in_({EVERYONE, *scope.audiences}),
        *narrowing_conditions(database, scope),
    )


def readable(database: Database, scope: Scope) -> ColumnElement[bool]:
    """For reads by id, in any domain."""
    granted = or_(database.among(pairs.c.space, list(scope.spaces)), is_handed(database, scope))
    return and_(granted, readable_if_granted(database, scope))


def passage_values(scope: Scope) -> dict[str, list[str]]:
    """The arguments for `has_passages`, or none if the reader's passages need no check."""
    # A reader in no audience but everyone has no passages, and sees only pairs that need none.
    if scope.passages is None or not (scope.passages or scope.audiences):
        return {}
    return {
        name: [value for each in scope.passages if (value := getattr(each, name))]
        for name in ("digest", "document", "source")
    }


def has_passages(database: Database, **seen: list[str]) -> ColumnElement[bool]:
    """Without `seen`, the values of `passage_values` are the statement's parameters."""

    def among_seen(name: str) -> ColumnElement[bool]:
        # Adding "" keeps SQLite to the index on pair_id.
        return database.among(passages.c[name] + "", seen.get(name, name))

    needed = or_(~passages.c.public, among_seen("document"), among_seen("source"))
    return ~exists().where(passages.c.pair_id == pairs.c.id, ~among_seen("digest"), needed)


def _checked(shape: TypeAdapter[Any], value: object, name: str, example: str) -> Any:
    try:
        return {} if value is None else shape.validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{name} cannot hold {reprlib.repr(problem['input'])}: {problem['msg']}. Write it like {example}."
        ) from None


def _preferred(preference: Preference) -> list[ColumnElement[bool]]:
    only = [func.coalesce(pairs.c[name], "").in_(values) for name, values in preference.only.items()]
    others = [func.coalesce(pairs.c[name], "").not_in(values) for name, values in preference.exclude.items()]
    least = preference.min_confidence
    return only + others + ([func.coalesce(pairs.c.confidence, 1) >= least] if least else [])
