"""Drops memories that are expired, superseded or never useful, and folds near-duplicates."""

from collections.abc import Iterator
from dataclasses import replace

from inms.errors import InputError
from inms.ledger.state import State, read_state
from inms.moderation import pruning_store
from inms.moderation.results import Pruning
from inms.parts import Parts
from inms.text import comparison as likeness
from inms.types import Candidate

_SAME_PROMPT_COSINE = 0.9
_NEIGHBOURS = 10
_PAGE = 1_000


def prune(parts: Parts, dry_run: bool, unused_days: float | None, by: str) -> Pruning:
    if unused_days is not None and not (isinstance(unused_days, int | float) and unused_days > 0):
        raise InputError(f"unused_days is {unused_days!r}. Pass a number above 0, or leave it out.")
    database, now = parts.database, parts.clock()
    dropped: set[str] = set()

    def newly(ids: list[str]) -> tuple[str, ...]:
        new = tuple(id for id in ids if id not in dropped)
        dropped.update(new)
        return new

    expired = newly(
        [id for space in parts.guard.store.spaces() for id in pruning_store.expired(database, space, now)]
    )
    superseded = newly(pruning_store.superseded(database))
    unused_since = None if unused_days is None else now - unused_days * 86_400
    never_useful = newly(pruning_store.never_useful(database, unused_since))
    survivors = _folds(parts, dropped)
    found = Pruning(
        expired=expired, superseded=superseded, never_useful=never_useful, folded=tuple(survivors)
    )
    if not dry_run:
        with parts.changing(by) as change:
            # A retraction meanwhile may have revived some, or taken a survivor.
            still = set(pruning_store.superseded(database))
            statuses = parts.catalogue.values("status", survivors.values())
            survivors = {id: kept for id, kept in survivors.items() if statuses[kept] == "accepted"}
            found = replace(
                found, superseded=tuple(filter(still.__contains__, superseded)), folded=tuple(survivors)
            )
            for cause in ("expired", "superseded", "never_useful"):
                change.forget(getattr(found, cause), "pruned", cause=cause)
            for id, survivor in survivors.items():
                change.forget([id], "pruned", cause="folded", into=survivor)
    return found


def _folds(parts: Parts, dropped: set[str]) -> dict[str, str]:
    """For each near-duplicate, the better pair that stays in its place."""
    state, now = read_state(parts.database), parts.clock()
    # Their receiver could not read the survivor.
    handed = {id for grant in parts.guard.store.grants() if grant.is_live(now) for id in grant.memory_ids}
    expiring = {space.name for space in parts.guard.store.spaces() if space.retention_days}
    survivors: dict[str, str] = {}
    for pair in _accepted(parts, state):
        nearest = (
            [] if pair.id in dropped else parts.search.nearest(state, pair.vector, pair.scope, _NEIGHBOURS)
        )
        for other in nearest:
            gone = other.id in dropped or other.id in survivors
            if other.seq < pair.seq and not gone and _are_twins(pair, other):
                worse, better = sorted((pair, other), key=_youth if pair.space in expiring else _worth)
                if worse.id not in handed:
                    survivors[worse.id] = better.id
                if pair.id in survivors:
                    break
    return survivors


def _accepted(parts: Parts, state: State) -> Iterator[Candidate]:
    seq = 0
    while page := parts.training.store.accepted_after(seq, state.head, _PAGE):
        yield from page
        seq = page[-1].seq


def _are_twins(pair: Candidate, other: Candidate) -> bool:
    """A twin that other readers see, or that bears another mark, is no duplicate."""
    return (
        (pair.tenant, pair.unreviewed, pair.confidence) == (other.tenant, other.unreviewed, other.confidence)
        and likeness.is_same_question(pair.prompt, other.prompt, other.similarity, _SAME_PROMPT_COSINE)
        and likeness.is_same_answer(pair.answer, other.answer)
    )


def _youth(pair: Candidate) -> tuple[float, ...]:
    return pair.created_at, *_worth(pair)


def _worth(pair: Candidate) -> tuple[bool, float, float, int]:
    return bool(pair.evidence), pair.standing, pair.score or 0, -pair.seq
