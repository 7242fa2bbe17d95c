"""What teaching has come to: the teacher's share, the quality that audits measured, and the money saved."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from sqlalchemy import BigInteger, case, cast, func, select

from inms.errors import InputError
from inms.ledger.database import Database
from inms.ledger.tables import AnyRow, taught_calls
from inms.types import as_datetime

_DAY = 86_400
_Z = 1.96
_TOKENS = ("student_input", "student_output", "teacher_input", "teacher_output", "injected")
_SPARED = ("spared_input", "spared_output")


class Price(NamedTuple):
    """For a million tokens, in any one currency."""

    input: float
    output: float

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


@dataclass(frozen=True)
class Quality:
    """The share of all answers that agree with the teacher's, with a 95% interval."""

    value: float
    low: float
    high: float
    audits: int


@dataclass(frozen=True)
class Day:
    day: date
    calls: int
    by_teacher: int


@dataclass(frozen=True)
class Money:
    """`saved` is negative while the student's drafts cost more than they spare."""

    spent: float
    teacher_alone: float
    saved: float


@dataclass(frozen=True, kw_only=True)
class Savings:
    """For one student and one teacher in one domain. `money` needs the prices of both."""

    domain: str
    student: str
    teacher: str
    calls: int
    teacher_share: float
    quality_asked: float
    quality: Quality | None
    reasons: dict[str, int]
    tokens: dict[str, int]
    money: Money | None
    days: list[Day]


def savings(database: Database, since: float, prices: Mapping[str, Price]) -> list[Savings]:
    calls = taught_calls.c
    day = (cast(calls.created_at, BigInteger) // _DAY).label("day")
    keys = (calls.domain, calls.student, calls.teacher, calls.answered_by, calls.reason, calls.agreed)
    # An audit at a rate of 1 in 20 stands for the 19 drafts that were delivered unseen.
    weight = case((calls.reason == "audit", 1 / calls.audit_rate - 1), else_=0)
    sums = {
        **{name: calls[name] for name in (*_TOKENS, *_SPARED, "quality")},
        "weight": weight,
        "squares": weight * weight,
    }
    query = (
        select(
            day,
            *keys,
            func.count().label("calls"),
            *(func.sum(value).label(name) for name, value in sums.items()),
        )
        .where(calls.created_at >= since)
        .group_by("day", *keys)
    )
    groups = defaultdict(list)
    for row in database.rows(query):
        groups[row.domain, row.student, row.teacher].append(row)
    return [_summed(rows, prices) for _, rows in sorted(groups.items())]


def checked_price(model: str, input_price: object, output_price: object) -> Price:
    try:
        price = Price(float(str(input_price)), float(str(output_price)))
    except ValueError:
        price = Price(math.nan, math.nan)
    if not all(0 <= each < math.inf for each in price):
        raise InputError(
            f"The price of {model!r} cannot be {input_price!r} and {output_price!r}. Give two numbers, with a "
            "decimal point: what a million input tokens cost, and what a million output tokens cost."
        )
    return price


def _summed(rows: Sequence[AnyRow], prices: Mapping[str, Price]) -> Savings:
    first, total = rows[0], sum(row.calls for row in rows)
    tokens = {name: int(sum(getattr(row, name) for row in rows)) for name in (*_TOKENS, *_SPARED)}
    reasons, by_day, by_teacher = Counter[str](), Counter[int](), Counter[int]()
    for row in rows:
        reasons[row.reason] += row.calls
        by_day[row.day] += row.calls
        by_teacher[row.day] += row.calls * (row.answered_by == "teacher")
    student, teacher = prices.get(first.student), prices.get(first.teacher)
    return Savings(
        domain=first.domain,
        student=first.student,
        teacher=first.teacher,
        calls=total,
        teacher_share=by_teacher.total() / total,
        quality_asked=round(sum(row.quality for row in rows) / total, 4),
        quality=_quality(rows, reasons),
        reasons=dict(reasons.most_common()),
        tokens=tokens,
        money=_money(tokens, student, teacher) if student and teacher else None,
        days=[Day(as_datetime(day * _DAY).date(), by_day[day], by_teacher[day]) for day in sorted(by_day)],
    )


def _quality(rows: Sequence[AnyRow], reasons: Counter[str]) -> Quality | None:
    """None if the student has answered, and no audit yet says how well."""
    audits = [row for row in rows if row.weight and row.agreed is not None]
    rate = low = high = 0.0
    if audits:
        weight = sum(row.weight for row in audits)
        rate = sum(row.weight for row in audits if not row.agreed) / weight
        low, high = wilson_interval(rate, weight**2 / sum(row.squares for row in audits))
    elif reasons["confident"]:
        return None
    total = reasons.total()
    # No audit can see a draft that stood in for a teacher that was down, so it counts as a disagreement.
    confident, unseen = reasons["confident"] / total, reasons["teacher_failed"] / total
    return Quality(
        value=1 - confident * rate - unseen,
        low=1 - confident * high - unseen,
        high=1 - confident * low,
        audits=sum(row.calls for row in audits),
    )


def wilson_interval(rate: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share that was seen in `count` trials."""
    middle = (rate * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(rate * (1 - rate) * count + _Z**2 / 4) / (count + _Z**2)
    return max(0, min(middle - reach, rate)), min(1, max(middle + reach, rate))


def _money(tokens: Mapping[str, int], student: Price, teacher: Price) -> Money:
    taught = teacher.of(tokens["teacher_input"], tokens["teacher_output"])
    spent = taught + student.of(tokens["student_input"], tokens["student_output"])
    alone = taught + teacher.of(tokens["spared_input"], tokens["spared_output"])
    return Money(spent, alone, alone - spent)
