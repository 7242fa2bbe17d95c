"""Decides what of an export a pool takes, and how. It writes nothing, so it serves a dry run too."""

from dataclasses import replace

from inms.access.policy import read_policy
from inms.access.rights import OPEN_TO_ALL, SpaceRules
from inms.access.store import AccessStore
from inms.errors import InputError
from inms.ingest.admission import rejection_reason
from inms.ingest.screening import Screening
from inms.ingest.secrets import without_secrets
from inms.ledger.database import Database
from inms.moderation.audit import audit_events
from inms.text.fingerprints import retired_fingerprint
from inms.trajectories.steps import checked_trajectory
from inms.transfer.existing import UNJUDGED_STATUSES, ExistingMemories, Key, Outcome, StoredMemory, key_of
from inms.transfer.format import Forgotten, Grant, Instructions, Memory, Space
from inms.transfer.parsing import Export
from inms.transfer.submitting import PairToImport
from inms.types import COMMON_SPACE, Pair, Submission

# How the audit trail marks an import into an empty pool, so that one which was cut short can go on.
BEGUN, FINISHED = "first import begun", "first import finished"


class Plan:
    """Each of the export's memories, by its position, is in `settled`, in `restored` or in `offered`.

    The file's rules and verdicts are kept if the pool is empty, and otherwise only if `trusted`.
    The pool's own decisions are never overridden.
    """

    def __init__(self, database: Database, export: Export, *, trusted: bool, judge_again: bool) -> None:
        self.export = export
        self.notes: list[str] = []
        self.settled: dict[int, Outcome] = {}
        self.restored: dict[int, tuple[Memory, str]] = {}
        self.offered: dict[int, PairToImport] = {}
        self._existing = ExistingMemories(database)
        self._trusted = trusted
        self._judge_again = judge_again
        was_cut_short = [event.action for event in audit_events(database, 1, subject=export.digest)] == [
            BEGUN
        ]
        self.is_first_import = was_cut_short or self._existing.is_empty()
        self.takes_rules = trusted or self.is_first_import
        self.keeps_verdicts = self.takes_rules and not judge_again
        self._plan_rules(AccessStore(database))
        self._plan_memories()

    def _plan_rules(self, store: AccessStore) -> None:
        export, own_policy = self.export, store.policy()
        self.new_policy = export.policy if self.is_first_import and not own_policy else {}
        self.policy = read_policy(own_policy or self.new_policy)
        if export.policy not in ({}, own_policy or self.new_policy):
            self.notes.append("The file's policy differs from this pool's, which stands.")
        ours = {space.name: space for space in store.spaces()}
        if self.is_first_import and ours[COMMON_SPACE] is OPEN_TO_ALL:
            del ours[COMMON_SPACE]
        theirs = {space.name: SpaceRules(**space.row()) for space in export.all(Space)}
        # A space that the file does not describe is as closed as a new one.
        for name in {memory.space for memory in export.memories} - {COMMON_SPACE, *theirs}:
            theirs[name] = self.policy.new_space(name)
        self.spaces = [space for name, space in theirs.items() if self.takes_rules and name not in ours]
        made = {space.name for space in self.spaces} | ({COMMON_SPACE} - ours.keys())
        known = {grant.id for grant in store.grants()}
        entries = {grant.model_dump_json() for grant in read_policy(own_policy).grants}
        unknown = [g for g in export.all(Grant) if g.id not in known and g.policy_entry not in entries]
        # Under the file's own policy a new pool has its spaces already, but not the grants that were made by hand.
        by_policy = self.policy.spaces if self.is_first_import and own_policy == export.policy else {}
        self.grants = [g for g in unknown if g.space in made or (g.space in by_policy and not g.policy_entry)]
        self._handovers = [grant for grant in unknown if grant.space is None and self.takes_rules]
        if left := len(unknown) - len(self.grants) - len(self._handovers):
            self.notes.append(f"Grants left out, as this pool decides who may use its spaces: {left:,}.")
        self._barred = {
            name: why for name, space in ours.items() if (why := _barred(space, theirs.get(name)))
        }

    def _plan_memories(self) -> None:
        memories, gone = self.export.memories, self.export.all(Forgotten)
        held = self._existing.by_id([memory.id for memory in memories] + [entry.id for entry in gone])
        screened: dict[int, Memory] = {}
        seen = set()
        for position, memory in enumerate(memories):
            found = (
                Outcome("duplicate", id=memory.id)
                if memory.id in seen
                else self._met(memory, held.get(memory.id))
            )
            seen.add(memory.id)
            result = found or self._screened(memory)
            if isinstance(result, Outcome):
                self.settled[position] = result
            else:
                screened[position] = result
        self._place(screened, {memory.id for memory in memories})
        self.forgotten = [
            entry for entry in gone if self.takes_rules and entry.id not in held and entry.id not in seen
        ]
        # A handover opens only memories that come with it.
        arriving = {memories[position].id for position in (*self.restored, *self.offered)}
        for grant in self._handovers:
            if ids := [id for id in grant.memory_ids if id in arriving or self.is_first_import]:
                self.grants.append(replace(grant, memory_ids=ids))
        self._note_differences(held, screened)

    def _met(self, memory: Memory, held: StoredMemory | None) -> Outcome | None:
        if held and (self.keeps_verdicts or held.status not in UNJUDGED_STATUSES):
            return Outcome("duplicate", id=held.id) if held.status == memory.status else held.outcome()
        if barred := self._barred.get(memory.space):
            return Outcome("refused", barred)
        if not self.keeps_verdicts and (memory.status != "accepted" or memory.refuted):
            remedy = "--trusted, with no --judge, --check or --share," if self._judge_again else "--trusted"
            status = "withdrawn" if memory.refuted else memory.status
            return Outcome("rejected", f"Its status is {status}, which only {remedy} brings in.")
        return None

    def _screened(self, memory: Memory) -> Memory | Outcome:
        try:
            if memory.kind == "trajectory":
                checked_trajectory(memory.answer)
            pair = Screening(None).pair(memory.pair(), self.policy)
        except InputError as refusal:
            return Outcome("refused", str(refusal))
        if (
            not self._trusted
            and memory.status == "accepted"
            and not memory.reviewer
            and (fault := rejection_reason(pair))
        ):
            return Outcome("refused", fault)
        texts = {"prompt": pair.prompt, "answer": pair.answer, "evidence": pair.evidence}
        texts["reason"] = without_secrets(memory.reason)
        changed = {name: text for name, text in texts.items() if text != getattr(memory, name)}
        return replace(memory, **changed) if changed else memory  # type: ignore[arg-type]

    def _place(self, screened: dict[int, Memory], in_file: set[str]) -> None:
        """Match memories against duplicates.

        A pool can hold the same text twice, as when a correction repeats another answer. Both are then restored, and
        the fingerprint goes to the newest that is in use.
        """
        keys = {position: key_of(memory.pair()) for position, memory in screened.items()}
        taken: dict[Key, StoredMemory] = self._existing.by_key(list(keys.values()))
        texts = {entry.version: entry.text for entry in self.export.all(Instructions)}
        by_claim = sorted(
            screened, key=lambda at: (_is_withdrawn(screened[at]), screened[at].status != "accepted", -at)
        )
        for position in by_claim if self.keeps_verdicts else screened:
            memory, key = screened[position], keys[position]
            existing = taken.get(key)
            if (
                self.keeps_verdicts
                and existing
                and existing.id in in_file
                and (_is_withdrawn(memory) or existing.status == "accepted")
            ):
                self.restored[position] = memory, retired_fingerprint(key[0], memory.id)
            elif existing and (self.keeps_verdicts or existing.status not in UNJUDGED_STATUSES):
                self.settled[position] = existing.outcome()
            elif self.keeps_verdicts:
                self.restored[position] = memory, key[0]
                taken[key] = StoredMemory(memory.id, memory.status)
            else:
                self.offered[position] = _for_the_gate(memory.pair(), texts)

    def _note_differences(self, held: dict[str, StoredMemory], screened: dict[int, Memory]) -> None:
        memories = self.export.memories
        withdrawn = [memory.id for memory in memories if _is_withdrawn(memory)]
        withdrawn += (entry.id for entry in self.export.all(Forgotten))
        if shared := [id for id in withdrawn if id in held and held[id].status == "accepted"]:
            self.notes.append(
                f"Still accepted here, though withdrawn or forgotten in the file: {len(shared):,}, such as "
                f"{shared[0]}. An import takes nothing out; `inms retract` and `inms forget` do."
            )
        if redacted := sum(memory is not memories[position] for position, memory in screened.items()):
            self.notes.append(f"Memories from which secrets or personal data were taken out: {redacted:,}.")


def _is_withdrawn(memory: Memory) -> bool:
    return memory.refuted or memory.status in ("retracted", "superseded")


def _for_the_gate(pair: Pair, instructions: dict[str, str]) -> PairToImport:
    """Only this pool's gate may verify the pair, and a correction is offered as an ordinary answer.

    Sets `common`, since the exporting pool already checked that a pair with no tenant is meant for everyone.
    """
    pair = replace(pair, verification="none", corrects=None, plausibility=None)
    text = instructions.get(pair.instructions or "")
    return PairToImport(pair, Submission(common=True, instructions=text, from_file=True))


def _barred(ours: SpaceRules, theirs: SpaceRules | None) -> str | None:
    if ours.ended_at is not None:
        return f"The task of the space {ours.name!r} has ended in this pool."
    if theirs and theirs.everyone == "none" and ours.everyone != "none":
        return (
            f"The space {ours.name!r} is closed in the file, but open to everyone in this pool. "
            "Close it with `inms spaces set`, or import into a new pool."
        )
    return None
