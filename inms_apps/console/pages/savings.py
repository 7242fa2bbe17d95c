"""Savings: how much a student has taken over from its teacher, at what quality, and for how much less."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from inms import InputError
from inms.admin import DAY, PoolAdmin, Price, Savings, checked_price
from inms_apps.console import charts
from inms_apps.console.forms import Fields, Pool, parsed
from inms_apps.console.rendering import render

router = APIRouter()


class _View(BaseModel):
    days: Annotated[int, Field(ge=1, le=3_660)] = 30


@router.get("/savings")
def savings(request: Request, pool: Pool, fields: Fields) -> Response:
    view, admin = parsed(_View, fields), PoolAdmin(pool)
    typed = {name: value.strip() for name, value in request.query_params.items()}
    try:
        prices, mistake = _prices(typed), None
    except InputError as error:
        prices, mistake = {}, str(error)
    found = admin.savings((admin.today() + 1 - view.days) * DAY, prices)
    return render(
        request,
        "savings.html",
        400 if mistake else 200,
        mistake=mistake,
        view=view,
        typed=typed,
        models=sorted({name for each in found for name in (each.student, each.teacher)}),
        pairings=[(each, _chart(each)) for each in found],
    )


def _prices(typed: Mapping[str, str]) -> dict[str, Price]:
    """The form has the fields "in:MODEL" and "out:MODEL"."""
    models = {
        name.partition(":")[2] for name, value in typed.items() if name.startswith(("in:", "out:")) and value
    }
    return {
        model: checked_price(model, typed.get(f"in:{model}", ""), typed.get(f"out:{model}", ""))
        for model in models
    }


def _chart(found: Savings) -> charts.Chart:
    # A line needs two ends, so a single day is drawn as a level one.
    days = found.days if len(found.days) > 1 else found.days * 2
    shares = [round(100 * day.by_teacher / day.calls) for day in days]
    labels = charts.spread(f"{days[0].day:%d %b}", f"{days[-1].day:%d %b}")
    return charts.lines([day.day.toordinal() for day in days], {"accepted": shares}, labels, counts=True)
