"""`inms import`: from a file to the pool, with an account of every row."""

import reprlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inms.access.rights import checked_space
from inms.errors import InputError
from inms.ledger.database import Database
from inms.limits import checked_confidence, checked_name, checked_note, checked_text
from inms.parts import Parts
from inms.retrieval.injection import without_injection
from inms.transfer.existing import Holdings, Outcome
from inms.transfer.parsing import Export
from inms.transfer.planning import Plan
from inms.transfer.restoring import Restoration
from inms.transfer.submitting import Advance, Offered, forecast, offer_all
from inms.types import COMMON, Offer, Pair
from inms_apps.files.contents import Contents, Place, Row
from inms_apps.files.fields import plain_name

_IN_THE_POOL = ("new", "accepted", "review", "restored", "duplicate")


@dataclass(frozen=True, kw_only=True)
class Writer:
    """Whose the pairs are. What is `given` wins over a row's own columns, and those over `defaults`."""

    given: Mapping[str, str]
    defaults: Mapping[str, str]
    common: bool


class NotTaken(NamedTuple):
    place: Place
    status: str
    reason: str


@dataclass
class Account:
    counts: Counter[str] = field(default_factory=Counter)
    not_taken: list[NotTaken] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rejected_by_a_judge: bool = False

    def add(self, place: Place, outcome: Outcome) -> None:
        self.counts[outcome.fate] += 1
        if outcome.fate not in _IN_THE_POOL:
            self.not_taken.append(NotTaken(place, outcome.fate, outcome.reason))

    @property
    def needs_attention(self) -> bool:
        """A rejection is the gate at work, and no fault of the file or the pool."""
        return any(row.status != "rejected" for row in self.not_taken)


class PairsImport:
    def __init__(self, contents: Contents, writer: Writer, *, trusted: bool) -> None:
        self.account = Account(notes=[*contents.notes, *_notes_on(contents, writer)])
        self._trusted = trusted
        self._rows: list[Row] = []
        self._offered: list[Offered] = []
        for place, reason in contents.unreadable:
            self.account.add(place, Outcome("refused", reason))
        has_tenants = any("tenant" in row.about for row in contents.rows)
        for row in contents.rows:
            try:
                self._offered.append(_offered(row, writer, has_tenants))
                self._rows.append(row)
            except InputError as error:
                self.account.add(row.place, Outcome("refused", str(error)))
        self.size = len(self._rows)

    def forecast(self, database: Database) -> None:
        self._leave_out_forgotten(database)
        self._settle(database, forecast(database, self._offered, self._trusted))

    def run(self, parts: Parts, advance: Advance) -> None:
        self._leave_out_forgotten(parts.database)
        advance(self.size - len(self._rows))
        self._settle(parts.database, offer_all(parts, self._offered, advance))

    def _leave_out_forgotten(self, database: Database) -> None:
        """A pool keeps nothing of what it forgot but the id, which our own CSV has."""
        held = Holdings(database).by_id({row.about["id"] for row in self._rows if "id" in row.about})
        rows, self._rows, offered, self._offered = self._rows, [], self._offered, []
        for row, each in zip(rows, offered, strict=True):
            if (found := held.get(row.about.get("id", ""))) and found.status in ("forgotten", "retracted"):
                self.account.add(row.place, found.outcome())
            else:
                self._rows.append(row)
                self._offered.append(each)

    def _settle(self, database: Database, outcomes: list[Outcome]) -> None:
        rejected = Holdings(database).by_id(
            {each.id for each in outcomes if each.id and each.fate == "rejected"}
        )
        self.account.rejected_by_a_judge = any(held.is_a_judges_no for held in rejected.values())
        for row, outcome in zip(self._rows, outcomes, strict=True):
            self.account.add(row.place, outcome)


class ExportImport:
    def __init__(self, export: Export, *, trusted: bool, judge_again: bool) -> None:
        self.account = Account()
        self.size = len(export.memories)
        self._export = export
        self._choices = {"trusted": trusted, "judge_again": judge_again}
        for line, reason in export.unreadable:
            self.account.add(Place(line), Outcome("refused", reason))

    def forecast(self, database: Database) -> None:
        plan = self._plan(database)
        if plan.takes_rules:
            # Until the import has made the file's spaces, the gate would refuse every write to them.
            judged = [Outcome("new")] * len(plan.offered)
        else:
            judged = forecast(database, list(plan.offered.values()), trusted=False)
        outcomes = plan.settled | dict(zip(plan.offered, judged, strict=True))
        self._settle(outcomes | dict.fromkeys(plan.restored, Outcome("new")))

    def run(self, parts: Parts, advance: Advance) -> None:
        self._settle(Restoration(parts, self._plan(parts.database)).run(advance))

    def _plan(self, database: Database) -> Plan:
        plan = Plan(database, self._export, **self._choices)
        if plan.offered and not plan.takes_rules and not self._choices["judge_again"]:
            self.account.notes.append(
                "This pool holds other memories, so the file's go through its gate. "
                "--trusted keeps their verdicts, and brings their spaces."
            )
        self.account.notes += plan.notes
        return plan

    def _settle(self, outcomes: Mapping[int, Outcome]) -> None:
        for position, line in enumerate(self._export.lines):
            self.account.add(Place(line), outcomes[position])


def _offered(row: Row, writer: Writer, among_tenants: bool) -> Offered:
    about = {**writer.defaults, **row.about, **writer.given}
    if row.about.get("tenant") not in (None, about.get("tenant")):
        raise InputError(
            f"It is for the tenant {row.about['tenant']!r}, and --tenant names another. Drop --tenant."
        )
    common = writer.common or about.get("common", "").casefold() == "true"
    if among_tenants and not common and not {**row.about, **writer.given}.get("tenant"):
        raise InputError(
            "It names no tenant, though other rows do, so all tenants would see it. "
            "Fill in its tenant, or pass --common if that is meant."
        )
    author = checked_name(about["author"], "author")
    pair = Pair(
        id=uuid.uuid4().hex,
        prompt=without_injection(checked_text(row.prompt, "prompt")),
        answer=checked_text(row.answer, "answer"),
        author=author,
        domain=checked_name(about["domain"], "domain"),
        tenant=checked_name(about["tenant"], "tenant") if "tenant" in about else COMMON,
        space=checked_space(about["space"], author),
        created_at=time.time(),
        model=checked_name(about["model"], "model") if "model" in about else None,
        confidence=_confidence(about.get("confidence")),
        evidence=checked_note(about.get("evidence", ""), "evidence") or None,
    )
    return Offered(pair, Offer(common, from_file=True))


def _confidence(text: str | None) -> float | None:
    try:
        # A spreadsheet may have saved it with a decimal comma.
        return None if text is None else checked_confidence(float(text.replace(",", ".")), "The confidence")
    except ValueError:
        raise InputError(f"The confidence is {reprlib.repr(text)}. Write a number from 0 to 1.") from None


def _notes_on(contents: Contents, writer: Writer) -> list[str]:
    notes = []
    if contents.follow_ups:
        notes.append(
            f"Follow-ups left out, as they make no sense without their chat: {contents.follow_ups:,}."
        )
    if contents.with_attachments:
        notes.append(
            f"Exchanges left out, as their question has an image or a file: {contents.with_attachments:,}."
        )
    for what in ("tenant", "domain", "author"):
        names = sorted({row.about[what] for row in contents.rows if what in row.about})
        if not names or what in writer.given:
            continue
        notes.append(f"Rows name their own {what}: {reprlib.repr(names)[1:-1]}.")
        spellings = defaultdict(list)
        for name in names:
            spellings[plain_name(name).rstrip(".")].append(name)
        if alike := next((group for group in spellings.values() if len(group) > 1), None):
            notes.append(
                f"The {what}s {alike[0]!r} and {alike[1]!r} are spelt differently, and so are kept apart."
            )
    return notes
