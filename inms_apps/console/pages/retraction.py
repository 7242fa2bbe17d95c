"""Retraction: choose, see what would go, confirm, and undo."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator

from inms import InputError, SharedMemory
from inms.admin import PoolAdmin
from inms_apps.console.forms import BY, Fields, Name, PageNumber, Pool, parsed
from inms_apps.console.paging import Page
from inms_apps.console.rendering import done, render

router = APIRouter()

_PREVIEWED = 10

_Moment = Annotated[datetime, AfterValidator(lambda when: when if when.tzinfo else when.replace(tzinfo=UTC))]


class _Criteria(BaseModel):
    id: Annotated[list[str] | None, BeforeValidator(lambda ids: ids.replace(",", " ").split())] = None
    author: Name | None = None
    grant: Name | None = None
    instructions: Name | None = None
    since: _Moment | None = None
    until: _Moment | None = None
    descendants: bool = False


class _View(BaseModel):
    page: PageNumber = 1


@router.get("/retract")
def preview(request: Request, pool: Pool, fields: Fields) -> Response:
    if not fields.keys() & {"preview", *_Criteria.model_fields}:
        return _page(request, pool, fields, 200, preview=None)
    try:
        outcome = pool.retract(**_criteria(fields), dry_run=True, by=BY)
    except InputError as error:
        return _page(request, pool, fields, 400, preview=None, mistake=str(error))
    browsing = PoolAdmin(pool).browsing
    withdrawn = set(outcome.memory_ids)
    staying = [each for each in outcome.derived_ids if each not in withdrawn]
    return _page(
        request,
        pool,
        fields,
        200,
        preview=outcome,
        confirmed={name: fields[name] for name in _Criteria.model_fields if name in fields},
        withdrawn=browsing.records(outcome.memory_ids[:_PREVIEWED]),
        staying=(len(staying), browsing.records(staying[:_PREVIEWED])),
        runs=browsing.runs(outcome.run_ids[:_PREVIEWED]),
    )


@router.post("/retract")
def retract(pool: Pool, fields: Fields) -> Response:
    if not pool.retract(**_criteria(fields), reason=fields.get("reason", ""), by=BY).memory_ids:
        raise InputError("No memory matches any longer, so nothing was retracted. Preview it again.")
    return done("retracted", "/retract")


@router.post("/retract/{id}/undo")
def undo(pool: Pool, id: str) -> Response:
    pool.undo(id, by=BY)
    return done("restored", "/retract")


def _criteria(fields: dict[str, str]) -> dict[str, Any]:
    criteria = parsed(_Criteria, fields).model_dump(exclude_none=True)
    if not any(value for name, value in criteria.items() if name != "descendants"):
        raise InputError(
            "Nothing is chosen. Fill in an author, ids, a grant, an instructions version or a time."
        )
    return criteria


def _page(
    request: Request, pool: SharedMemory, fields: dict[str, str], status: int, **values: Any
) -> Response:
    history = sorted(pool.retractions(), key=lambda retraction: retraction.created_at, reverse=True)
    return render(
        request,
        "retraction.html",
        status,
        typed=fields,
        authors=sorted({tally.author for tally in PoolAdmin(pool).counts.tallies()}),
        history=Page.of(history, parsed(_View, fields).page),
        **values,
    )
