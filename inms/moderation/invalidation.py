"""Ends the life of answers whose documents have changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import ColumnElement, Select, and_, bindparam, or_, select, update

from inms.access.scope import unexpired
from inms.ledger.changes import Changes
from inms.ledger.database import Database
from inms.ledger.tables import pairs, passages
from inms.protocols import Clock
from inms.text.fingerprints import digest_of, fingerprint_range
from inms.types import Passage


@dataclass(eq=False)
class Invalidation:
    _database: Database
    _changes: Changes
    _clock: Clock

    def invalidate(self, document: str, by: str) -> int:
        """`document` is a passage's id, its source or its whole text."""
        digest = digest_of(document)
        named = or_(*(column == digest for column in passages.c["digest", "document", "source"]))
        return self._expire(_resting_on(named), by)

    def note_seen(self, seen: Sequence[Passage], question: str, tenant: str, by: str) -> None:
        """Expire the answers from public documents of which a run has seen another version.

        That is a passage with the same id and other text or, since a source has many passages, other text from the
        same source for the same question. Other answers need nothing: they are shown only beside their passages.
        """
        if not (named := [passage for passage in seen if passage.is_document]):
            return
        least, greatest = fingerprint_range(question)
        values = {
            "digests": [passage.digest for passage in seen],
            "documents": [passage.document for passage in named if passage.document],
            "sources": [passage.source for passage in named if passage.source],
        }
        for name, query in self._outdated.items():
            if values[name]:
                self._expire(query, by, tenant=tenant, least=least, greatest=greatest, **values)

    @cached_property
    def _outdated(self) -> dict[str, Select[str]]:
        """By the parameter that each looks up. Built once, since building takes longer than asking."""
        among = self._database.among
        same_id = among(passages.c.document, "documents")
        asked = pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest"))
        same_question = and_(
            passages.c.pair_id.in_(select(pairs.c.id).where(asked)), among(passages.c.source + "", "sources")
        )
        changed = and_(passages.c.public, ~among(passages.c.digest, "digests"))
        return {
            name: _resting_on(and_(same, changed)).where(pairs.c.tenant + "" == bindparam("tenant"))
            for name, same in (("documents", same_id), ("sources", same_question))
        }

    def _expire(self, query: Select[str], by: str, **values: object) -> int:
        values["now"] = self._clock()
        # Most runs find nothing, and should not take the ledger's lock.
        if not self._database.rows(query, **values):
            return 0
        with self._changes.by(by) as change:
            ids = list(change.connection.scalars(query, values))
            # No row needs a new sequence number, since every read checks expiry in the ledger.
            change.connection.execute(
                update(pairs).where(change.among(pairs.c.id, ids)).values(expires_at=change.at)
            )
            change.note("invalidated", ids)
        return len(ids)


def _resting_on(passage: ColumnElement[bool]) -> Select[str]:
    resting = pairs.c.id.in_(select(passages.c.pair_id).where(passage))
    return select(pairs.c.id).where(resting, pairs.c.status + "" != "forgotten", unexpired(bindparam("now")))
