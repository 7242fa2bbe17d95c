"""`pool.stats()`."""

from inms.ingest.backlog import read_backlog
from inms.ledger.state import read_state
from inms.parts import Parts
from inms.runtime import failures
from inms.types import Stats


def stats_of(parts: Parts) -> Stats:
    state = read_state(parts.database)
    backlog = read_backlog(parts.database, [space.name for space in parts.guard.store.spaces()])
    learned = state.learned_seq if state.learned_space == state.space else 0
    return Stats(
        pairs=parts.catalogue.counts(),
        backlog=backlog.unjudged,
        backlog_seconds=0 if backlog.oldest_at is None else max(0, parts.clock() - backlog.oldest_at),
        review_queue=backlog.review_queue,
        conflicts=backlog.conflicts,
        index_lag=parts.index.lag(state),
        learning_lag=state.head - learned if parts.settings.learn else None,
        judge_calls_today=parts.catalogue.judge_calls(parts.today()),
        embedder=parts.vector_space.recorded_name(),
        failures=failures.counts(),
    )
