"""The first page: how the pool grows, what the gate does, and what memory is worth."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from inms import Record, SharedMemory
from inms.admin import DAY, SCORE_BAND, PoolAdmin, PoolCounts, Tally
from inms.types import KINDS, as_datetime, as_datetime_or_none
from inms_apps.console import charts
from inms_apps.console.forms import Fields, Name, Pool, parsed
from inms_apps.console.rendering import render

router = APIRouter()

_MOST_COLUMNS = 45
_MOST_CHECKPOINTS = 120
_FAILURES_SHOWN = 3
_OUTCOMES = ("accepted", "rejected", "other")


class _View(BaseModel):
    domain: Name | None = None
    days: Annotated[int, Field(ge=2, le=3_650)] = 30


class _Period:
    """The last days, in columns of as many days as keep the columns few."""

    def __init__(self, today: int, days: int) -> None:
        self.first = today - days + 1
        self._width = math.ceil(days / _MOST_COLUMNS)
        self._columns = [
            range(start, min(start + self._width, today + 1))
            for start in range(self.first, today + 1, self._width)
        ]
        self.labels = charts.spread(_date(self.first), _date((self.first + today) // 2), _date(today))

    def sums(self, by_day: Mapping[int, int]) -> list[int]:
        return [sum(by_day.get(day, 0) for day in days) for days in self._columns]

    def chart(self, series: Mapping[str, Mapping[int, int]]) -> charts.Chart | None:
        names = [
            _date(days[0]) + (f" to {_date(days[-1])}" if len(days) > 1 else "") for days in self._columns
        ]
        sums = {name: self.sums(by_day) for name, by_day in series.items()}
        return charts.columns(names, sums, self.labels) if any(map(any, sums.values())) else None


@router.get("/")
def overview(request: Request, pool: Pool, fields: Fields) -> Response:
    view = parsed(_View, fields)
    census = PoolAdmin(pool).counts
    everything = census.tallies()
    if not everything:
        return render(request, "welcome.html", stats=pool.stats())
    tallies = [tally for tally in everything if view.domain in (None, tally.domain)]
    counts: Counter[str] = Counter()
    for tally in tallies:
        counts[tally.status] += tally.memories
    today = PoolAdmin(pool).today()
    period = _Period(today, view.days)
    offered = _by_outcome(census.by_day(period.first, view.domain))
    calls = census.judge_calls(period.first)
    return render(
        request,
        "overview.html",
        view=view,
        domains=sorted({tally.domain for tally in everything}),
        counts=counts,
        verification=census.by_verification(view.domain),
        stats=pool.stats(),
        authors=len({tally.author for tally in tallies if tally.status == "accepted"}),
        offered={outcome: by_day.total() for outcome, by_day in offered.items()},
        growth=_growth(period, counts["accepted"], offered["accepted"]),
        acceptance=period.chart(offered),
        scores=_scores(census.by_score(period.first, view.domain)),
        calls=period.chart({"calls": calls}),
        calls_spent=sum(calls.values()),
        calls_today=calls.get(today, 0),
        oldest_pending=census.oldest("pending", view.domain),
        failed=_latest_failures(pool, view.domain),
        **_lifts(pool, census, view.domain),
        **_learning(pool, census, view.domain or _largest_domain(tallies), period),
    )


def _by_outcome(counts: Mapping[tuple[int, str], int]) -> dict[str, Counter[int]]:
    series: dict[str, Counter[int]] = {outcome: Counter() for outcome in _OUTCOMES}
    for (place, status), count in counts.items():
        series[status if status in series else "other"][place] += count
    return series


def _growth(period: _Period, total: int, added: Counter[int]) -> charts.Chart:
    sizes = list(accumulate(period.sums(added), initial=total - added.total()))
    return charts.lines(range(len(sizes)), {"memories": sizes}, period.labels, counts=True)


def _scores(counts: Mapping[tuple[int, str], int]) -> charts.Chart | None:
    if not counts:
        return None
    names = [f"Scores {low} to {low + SCORE_BAND}" for low in range(0, 100, SCORE_BAND)]
    last = len(names) - 1
    series = {
        outcome: [*(bands[band] for band in range(last)), bands[last] + bands[last + 1]]
        for outcome, bands in _by_outcome(counts).items()
    }
    return charts.columns(names, series, charts.spread("0", "25", "50", "75", "100"))


def _largest_domain(tallies: Sequence[Tally]) -> str:
    sizes: Counter[str] = Counter()
    for tally in tallies:
        sizes[tally.domain] += tally.memories if tally.kind == "pair" else 0
    return sizes.most_common(1)[0][0]


def _learning(pool: SharedMemory, census: PoolCounts, domain: str, period: _Period) -> dict[str, Any]:
    history = census.guard_scores(domain, period.first * DAY, _MOST_CHECKPOINTS)
    chart = None
    if len(history) > 1:
        times = [scores.at for scores in history]
        form = "%d %b" if times[-1] - times[0] > 2 * DAY else "%d %b %H:%M"
        labels = charts.spread(*(as_datetime(time).strftime(form) for time in (times[0], times[-1])))
        series = {"frozen": [each.frozen for each in history], "learned": [each.learned for each in history]}
        chart = charts.lines(times, series, labels, counts=False)
    return {"learning": chart, "learning_domain": domain, "checkpoint": pool.learning.status(domain)}


def _lifts(pool: SharedMemory, census: PoolCounts, domain: str | None) -> dict[str, Any]:
    # Feedback is scarce, so all of it counts. Scores, where there are any, are plentiful, so the latest are enough.
    since = as_datetime_or_none(census.start_of_recent_runs(domain))
    by_judge = pool.learning.lift(domain, by="judge", since=since)
    return {"lifts": {"feedback": pool.learning.lift(domain), "judge": by_judge}, "judged_since": since}


def _latest_failures(pool: SharedMemory, domain: str | None) -> list[Record]:
    browsing, equal = PoolAdmin(pool).browsing, {} if domain is None else {"domain": domain}
    failed = [row for kind in KINDS for row in browsing.find("failed", kind, equal, (), 0, _FAILURES_SHOWN)]
    return sorted(failed, key=lambda row: row.created_at, reverse=True)[:_FAILURES_SHOWN]


def _date(day: int) -> str:
    return as_datetime(day * DAY).strftime("%d %b %Y").lstrip("0")
