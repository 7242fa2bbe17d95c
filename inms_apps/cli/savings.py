"""Prices as the command takes them, and what `inms stats` says of models that have a teacher."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from inms import InputError
from inms_apps.cli.output import print_fields, print_table, say

if TYPE_CHECKING:
    from inms.admin import Price, Savings

PriceOption = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL=IN,OUT",
        help="What a million input and output tokens cost. Give the student's and the teacher's, to see the saving.",
    ),
]


def read_prices(given: Sequence[str] | None) -> dict[str, Price]:
    from inms.admin import checked_price

    prices = {}
    for text in given or ():
        model, _, amounts = text.rpartition("=")
        if not model or amounts.count(",") != 1:
            raise InputError(f"The price {text!r} cannot be read. Write it like gpt-4o=2.5,10.")
        prices[model.strip()] = checked_price(model, *amounts.split(","))
    return prices


def require_known_models(prices: Mapping[str, Price], found: Sequence[Savings]) -> None:
    known = sorted({name for each in found for name in (each.student, each.teacher)})
    if unknown := [name for name in prices if name not in known]:
        remedy = f"The models are: {', '.join(known)}." if known else "Leave out --price, or raise --days."
        raise InputError(f"No student or teacher in this period is called {unknown[0]!r}. {remedy}")


def print_savings(found: Savings) -> None:
    quality, money = found.quality, found.money
    say()
    print_fields(
        {
            "student": found.student,
            "teacher": found.teacher,
            "domain": found.domain,
            "calls": f"{found.calls:,}, {found.teacher_share:.0%} of them answered by the teacher",
            "reasons": found.reasons,
            "quality": f"{found.quality_asked:.1%} asked for; "
            + (
                f"{quality.value:.1%} ({quality.low:.1%} to {quality.high:.1%}) by {quality.audits:,} audits"
                if quality
                else "no audit yet"
            ),
            "tokens": {name.replace("_", " "): count for name, count in found.tokens.items()},
            "saved": f"{money.saved:,.4f} of the {money.teacher_alone:,.4f} that the teacher alone would have cost"
            if money
            else "Pass --price MODEL=IN,OUT for both models.",
        }
    )
    rows = ((str(day.day), f"{day.calls:,}", f"{day.by_teacher / day.calls:.0%}") for day in found.days)
    print_table(("Day", "Calls", "Teacher's share"), rows, empty="")
