"""A pool as of one moment, as the entries of an export."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, select

from inms.access.store import stored_policy
from inms.ledger import tables
from inms.ledger.database import Database
from inms.ledger.tables import feedback, pairs
from inms.transfer import format as form
from inms.types import COMMON_SPACE, KINDS, NO_TENANT

Kind = TypeVar("Kind", bound=form.Entry)

_PAGE = 500
_MEMORIES = select(*(pairs.c[name] for name in form.Memory.columns()))
_IS_MEMORY = (pairs.c.kind + "").in_(KINDS)
_IN_USE = (pairs.c.status == "accepted") & ~pairs.c.refuted
_LIMITS = ("audience", "sharing", "expires_at")
_IN_BRIEF = select(
    *(
        pairs.c[name]
        for name in ("id", "kind", "status", "tenant", "space", "unreviewed", "instructions", *_LIMITS)
    )
).order_by(pairs.c.created_at, pairs.c.seq, pairs.c.id)


class Selection(NamedTuple):
    """None matches any value. `in_use` selects accepted pairs. `for_training` selects those that all agents see,
    unless a tenant or a space is named, or `mixed` asks for all."""

    tenant: str | None = None
    domain: str | None = None
    author: str | None = None
    space: str | None = None
    in_use: bool = False
    for_training: bool = False
    mixed: bool = False

    def names(self) -> dict[str, str | None]:
        return {"tenant": self.tenant, "domain": self.domain, "author": self.author, "space": self.space}


class Snapshot:
    """`left_out` counts, by cause, the accepted memories that the selection's form does not take."""

    def __init__(self, database: Database, connection: Connection, selection: Selection) -> None:
        self._database = database
        self._connection = connection

        matching = [pairs.c[name] == value for name, value in selection.names().items() if value is not None]
        self._is_whole = not matching
        self.left_out: Counter[str] = Counter()
        self.ids: list[str] = []
        self._instructions = set()
        kept = _IN_USE if selection.in_use else pairs.c.status != "forgotten"
        for row in connection.execute(_IN_BRIEF.where(*matching, kept, _IS_MEMORY)):
            if cause := _cause_to_leave_out(row, selection):
                self.left_out[cause] += 1
            else:
                self.ids.append(row.id)
                self._instructions.add(row.instructions)

    def memories(self) -> Iterator[form.Memory]:
        for start in range(0, len(self.ids), _PAGE):
            page = self.ids[start : start + _PAGE]
            rows = self._connection.execute(
                _MEMORIES.where(self._database.among(pairs.c.id, page))
            ).mappings()
            found = {row["id"]: form.Memory.of(row) for row in rows}
            yield from (found[id] for id in page)

    def entries(self) -> Iterator[form.Entry]:
        """A part of a pool has all its rules, but no runs, and no text from outside that part."""
        ids = set(self.ids)
        yield form.Start(policy=stored_policy(self._connection))
        yield from self._all(form.Space, tables.spaces)
        for grant in self._all(form.Grant, tables.grants):
            if self._is_whole or grant.space or ids.intersection(grant.memory_ids):
                yield grant
        used = self._all(form.Instructions, tables.instructions)
        yield from (entry for entry in used if entry.version in self._instructions)
        yield from self.memories()
        yield from self._retractions(ids)
        conflicts = self._all(form.Conflict, tables.conflicts)
        yield from (conflict for conflict in conflicts if {conflict.older_id, conflict.newer_id} <= ids)
        if self._is_whole:
            yield from self._all(form.Forgotten, pairs, pairs.c.status == "forgotten", _IS_MEMORY)
            yield from self._all(form.Run, tables.runs)
            yield from self._all(form.RunAlias, tables.run_aliases)
            yield from self._all(form.TaughtCall, tables.taught_calls)
            yield from self._all(form.Feedback, feedback)
        yield form.End()

    def _retractions(self, ids: set[str]) -> Iterator[form.Retraction]:
        withdrawn: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self._connection.execute(select(tables.retracted)):
            withdrawn[row.retraction_id][row.pair_id] = row.status
        for stored in self._connection.execute(select(tables.retractions).order_by("id")).mappings():
            everything = withdrawn[stored["id"]]
            memories = {id: status for id, status in everything.items() if id in ids}
            # The reason may quote a memory that is forgotten, or not in this part of the pool.
            outside = {} if memories == everything else {"reason": ""}
            if memories:
                yield form.Retraction.of({**stored, "memories": memories, **outside})

    def _all(self, kind: type[Kind], table: Table, *where: ColumnElement[bool]) -> Iterator[Kind]:
        query = select(*(table.c[name] for name in kind.columns())).where(*where).order_by(*table.primary_key)
        return map(kind.of, self._connection.execute(query).mappings())


def _cause_to_leave_out(row: Any, selection: Selection) -> str | None:
    if selection.in_use and row.kind != "pair":
        return "trajectories"
    if selection.in_use and row.unreviewed:
        # These forms could not say so, and it would come back as if reviewed.
        return "unreviewed"
    if selection.in_use and any(getattr(row, name) for name in _LIMITS):
        return "limited"
    if selection.for_training and not selection.mixed:
        if selection.tenant is None and row.tenant != NO_TENANT:
            return "tenants"
        if selection.space is None and row.space != COMMON_SPACE:
            return "spaces"
    return None
