"""Ends the life of answers whose documents have changed."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, or_, select, update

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
        return self._expire(
            or_(*(column == digest for column in passages.c["digest", "document", "source"])), by
        )

    def note_seen(self, seen: Sequence[Passage], question: str, tenant: str, by: str) -> None:
        """Expire the answers from public documents of which a run has seen another version.

        That is a passage with the same id and other text or, since a source has many passages, other text from the
        same source for the same question. Other answers need nothing: they are shown only beside their passages.
        """
        if not (named := [passage for passage in seen if passage.is_document]):
            return
        among = self._database.among
        same_id = among(passages.c.document, [passage.document for passage in named if passage.document])
        same_source = among(passages.c.source, [passage.source for passage in named if passage.source])
        same_question = select(pairs.c.id).where(pairs.c.fingerprint.between(*fingerprint_range(question)))
        changed = and_(passages.c.public, ~among(passages.c.digest, [passage.digest for passage in seen]))
        for same in (same_id, and_(passages.c.pair_id.in_(same_question), same_source)):
            self._expire(and_(same, changed), by, pairs.c.tenant + "" == tenant)

    def _expire(self, passage: ColumnElement[bool], by: str, *only: ColumnElement[bool]) -> int:
        resting = pairs.c.id.in_(select(passages.c.pair_id).where(passage))
        query = select(pairs.c.id).where(
            resting, pairs.c.status + "" != "forgotten", unexpired(self._clock()), *only
        )
        # Most runs find nothing, and should not take the ledger's lock.
        if not self._database.rows(query.limit(1)):
            return 0
        with self._changes.by(by) as change:
            ids = [row.id for row in change.rows(query)]
            # No row needs a new sequence number, since every read checks expiry in the ledger.
            change.connection.execute(
                update(pairs).where(change.among(pairs.c.id, ids)).values(expires_at=change.at)
            )
            change.note("invalidated", ids)
        return len(ids)
