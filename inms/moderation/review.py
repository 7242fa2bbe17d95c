"""`pool.review` and `agent.review()`: approve, edit or reject what waits, and settle conflicts."""

from dataclasses import replace

from inms.access.rights import OPERATOR
from inms.errors import AccessError, InputError
from inms.ingest import junk as form
from inms.ingest.secrets import without_secrets
from inms.ledger.changes import Change
from inms.limits import checked_limit, checked_name, checked_note, checked_text
from inms.moderation import conflicts as conflict_store
from inms.moderation import review_store
from inms.moderation import supersession as succession
from inms.moderation.conflicts import Contest
from inms.moderation.results import Conflict
from inms.moderation.review_store import Remit
from inms.parts import Parts
from inms.types import COMMON, Record, Vectors, as_datetime


class Review:
    """`by` names the person, for the record. An agent reviews under its own name."""

    def __init__(self, parts: Parts, remit: Remit | None = None) -> None:
        self._parts = parts
        self._remit = remit

    def queue(self, limit: int = 100) -> list[Record]:
        """Memories held for review, and background agents' unreviewed work. Oldest first."""
        spaces = [space.name for space in self._parts.guard.store.spaces()]
        return review_store.waiting(self._parts.catalogue, spaces, self._remit, checked_limit(limit))

    def approve(self, id: str, *, by: str = OPERATOR) -> None:
        """Share the memory. Where its domain settles conflicts by review, it supersedes its rivals."""
        record = self._waiting(id)
        contest = self._contest(record, self._parts.catalogue.vectors([id]).get(id))
        with self._parts.changing(self._name(by)) as change:
            review_store.check_unchanged(change, record)
            _admit(change, id, contest)

    def edit(
        self,
        id: str,
        *,
        prompt: str | None = None,
        answer: str | None = None,
        evidence: str | None = None,
        by: str = OPERATOR,
    ) -> None:
        """Approve the pair with another prompt, answer or evidence ("" for none). The old text is not kept."""
        parts, record = self._parts, self._waiting(id)
        if record.kind != "pair" or prompt is answer is evidence is None:
            raise InputError(
                f"Pass a new prompt, answer or evidence for {id}. A trajectory can only be approved or rejected."
            )
        grounds = record.evidence or "" if evidence is None else checked_note(evidence, "evidence")
        edited = replace(
            record,
            prompt=self._screened(record.prompt if prompt is None else prompt, "prompt", record),
            answer=self._screened(record.answer if answer is None else answer, "answer", record),
            evidence=self._screened(grounds, "evidence", record).strip() or None,
        )
        if fault := form.fault(edited.prompt, edited.answer):
            raise InputError(f"The edit was not taken. {fault}")
        vector_space = parts.vector_space.claim()
        vector = parts.vector_space.embedder.embed([edited.prompt])[0]
        contest = self._contest(edited, vector)
        with parts.changing(self._name(by)) as change:
            review_store.check_unchanged(change, record)
            review_store.rewrite(change, edited, vector, vector_space)
            _admit(change, id, contest)

    def reject(self, id: str, *, reason: str = "", by: str = OPERATOR) -> None:
        record, told = self._waiting(id), without_secrets(checked_note(reason, "reason"))
        with self._parts.changing(self._name(by)) as change:
            review_store.check_unchanged(change, record)
            review_store.reject(change, id, told)

    def conflicts(self, limit: int = 100) -> list[Conflict]:
        """The open conflicts, oldest first."""
        return self._conflicts(checked_limit(limit))

    def resolve(self, id: str, *, keep: str, by: str = OPERATOR) -> None:
        """Settle a conflict. `keep` is the id of the right answer, or "both"."""
        sides = checked_name(id, "conflict's id").split("-")
        found = self._conflicts(1, sides) if len(sides) == 2 else []
        if not found:
            raise InputError(
                f"There is no open conflict {id!r}. Pass the id of one from `inms conflicts list` or conflicts()."
            )
        if keep not in ("both", *sides):
            raise InputError(f'keep is {keep!r}. Pass "both", or one of {sides[0]} and {sides[1]}.')
        records = (found[0].older, found[0].newer)
        kept = [record for record in records if keep in ("both", record.id)]
        for record in kept:
            self._check_not_own(record)
        with self._parts.changing(self._name(by)) as change:
            for record in records:
                review_store.check_unchanged(change, record)
                _settle_side(change, record, keep)
            if keep == "both":
                conflict_store.dismiss(change, *sides)

    def _conflicts(self, limit: int, between: list[str] | None = None) -> list[Conflict]:
        rows = review_store.open_conflicts(self._parts.database, self._remit, limit, between or ())
        records = self._parts.catalogue.by_ids({id for row in rows for id in (row.older_id, row.newer_id)})
        return [
            Conflict(
                id=f"{row.older_id}-{row.newer_id}",
                older=records[row.older_id],
                newer=records[row.newer_id],
                created_at=as_datetime(row.created_at),
            )
            for row in rows
            if row.older_id in records and row.newer_id in records
        ]

    def _waiting(self, id: str) -> Record:
        record = self._parts.catalogue.record(checked_name(id, "id"))
        if self._remit and not (record and self._remit.covers(record)):
            raise AccessError(
                f"The agent {self._remit.agent!r} has no memory {id!r} to review. It reviews the spaces that it "
                "owns and, if the policy makes it a reviewer, those that it reads, for the tenant that it names."
            )
        if record is None or not _waits(record):
            state = "is not in the pool" if record is None else f"is {record.status}, and waits for no review"
            raise InputError(f"The memory {id!r} {state}. Pass an id from the review queue.")
        self._check_not_own(record)
        return record

    def _check_not_own(self, record: Record) -> None:
        if self._remit and record.author == self._remit.agent:
            raise AccessError(f"The agent {record.author!r} wrote {record.id}. Another must review it.")

    def _screened(self, text: str, what: str, record: Record) -> str:
        policy = self._parts.guard.rules().policy
        return self._parts.screening.text(
            checked_text(text, what), what, policy, record.space, record.tenant or COMMON
        )

    def _contest(self, record: Record, vector: Vectors | None) -> Contest | None:
        if record.kind != "pair" or vector is None:
            return None
        contest = self._parts.arbiter.contest(record, vector, self._parts.guard.rules().policy)
        return contest._replace(outcome="prevail") if contest and contest.outcome == "review" else contest

    def _name(self, by: str) -> str:
        return self._remit.agent if self._remit else by


def _waits(record: Record) -> bool:
    return record.status == "review" or (record.status == "accepted" and record.unreviewed)


def _admit(change: Change, id: str, contest: Contest | None) -> None:
    review_store.approve(change, id)
    if contest:
        conflict_store.hold(change, contest)


def _settle_side(change: Change, record: Record, keep: str) -> None:
    if keep in ("both", record.id):
        if _waits(record):
            review_store.approve(change, record.id)
    elif record.status == "review":
        review_store.reject(change, record.id, f"It contradicts {keep}.")
    else:
        succession.supersede(change, [record.id], keep, by_review=True)
