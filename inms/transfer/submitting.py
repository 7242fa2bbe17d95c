"""Many writers' pairs through the gate, or a forecast of that which writes nothing."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import NamedTuple, TypeAlias

from inms.access.control import Guard
from inms.ingest.admission import fault_of, unmarked
from inms.ingest.pending import Intake
from inms.ingest.screening import Screening, SecretError
from inms.ledger.database import Database
from inms.parts import Parts
from inms.transfer.existing import UNHEARD, Holdings, Key, Outcome, key_of
from inms.types import COMMON, Offer, Pair, Verdict

# Told how many more are done.
Advance: TypeAlias = Callable[[int], None]

BATCH = 512
_PROGRESS_SECONDS = 0.25


class Offered(NamedTuple):
    pair: Pair
    offer: Offer


def offer_all(parts: Parts, offered: Sequence[Offered], advance: Advance) -> list[Outcome]:
    size = min(BATCH, parts.settings.max_backlog)
    outcomes: list[Outcome] = []
    for start in range(0, len(offered), size):
        verdicts = _judged(parts, offered[start : start + size], advance)
        outcomes += map(_outcome, verdicts)
        if len(verdicts) == BATCH and all(verdict.status in UNHEARD for verdict in verdicts):
            untried = Outcome(
                "skipped", "It was not tried, because the judge gives no verdicts. Import again later."
            )
            return outcomes + [untried] * (len(offered) - len(outcomes))
    return outcomes


def _judged(parts: Parts, batch: Sequence[Offered], advance: Advance) -> list[Verdict]:
    writers = defaultdict(list)
    for pair, offer in batch:
        writers[offer, pair.author, pair.domain, pair.tenant, pair.space, pair.unreviewed].append(pair)
    futures: dict[str, Future[Verdict]] = {}
    for (offer, *_), pairs in writers.items():
        futures |= zip((pair.id for pair in pairs), parts.worker.judge_later(pairs, offer), strict=True)
    told = 0
    while told < len(futures):
        # Not flush(), which would give others' waiting pairs to this judge, though it may be none.
        parts.worker.finish(time.monotonic() + _PROGRESS_SECONDS)
        done = sum(future.done() for future in futures.values())
        advance(done - told)
        told = done
    parts.worker.finish(time.monotonic() + _PROGRESS_SECONDS)
    return [futures[pair.id].result() for pair, _ in batch]


def _outcome(verdict: Verdict) -> Outcome:
    refused = verdict.status == "rejected" and verdict.id is None
    return Outcome("refused" if refused else verdict.status, verdict.reason, verdict.id)


def forecast(database: Database, offered: Sequence[Offered], trusted: bool) -> list[Outcome]:
    """All that can be known without the judge. What it would be asked about is `new`."""
    guard, screening = Guard(database, time.time), Screening(None)
    policy = guard.rules().policy
    refusal, holds_tenants = cache(guard.refusal), cache(Intake(database, time.time).holds_tenants)

    def checked(pair: Pair, offer: Offer) -> Key | str:
        if reason := refusal(pair.author, pair.space):
            return reason
        if pair.tenant == COMMON and not offer.common and holds_tenants(pair.domain):
            return unmarked(pair.domain)
        try:
            screened = screening.pair(pair, policy)
        except SecretError as error:
            return str(error)
        return fault_of(screened) or key_of(screened)

    keys = [checked(*each) for each in offered]
    held = Holdings(database).by_key([key for key in keys if not isinstance(key, str)])
    known = {
        key: each.outcome()
        for key, each in held.items()
        if each.status not in UNHEARD and not (trusted and each.is_a_judges_no)
    }
    outcomes = []
    for key in keys:
        if isinstance(key, str):
            outcomes.append(Outcome("refused", key))
        else:
            outcomes.append(known.get(key, Outcome("new")))
            known.setdefault(key, Outcome("duplicate"))
    return outcomes
