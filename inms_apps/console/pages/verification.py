"""Marking an answer right or wrong, correcting it, and the answers that are most worth checking."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from inms import InmsError, InputError, Record
from inms.admin import PoolAdmin, give_feedback, make_correction
from inms_apps.console.forms import BY, EarlyPageNumber, Fields, Name, Pool, parsed
from inms_apps.console.pages.memories import stored
from inms_apps.console.paging import Page
from inms_apps.console.rendering import done, render

router = APIRouter()


class _View(BaseModel):
    domain: Name | None = None
    page: EarlyPageNumber = 1


class _Origin(BaseModel):
    """Where to go afterwards: by default the memory's page, or else the suggestions, for `domain`."""

    back: Literal["suggestions"] | None = None
    domain: Name | None = None

    def done(self, notice: str, memory_id: str) -> Response:
        if self.back:
            return done(notice, "/suggestions", domain=self.domain)
        return done(notice, "/memories", memory_id)


class _Rating(BaseModel):
    good: bool


class _Correction(BaseModel):
    answer: str


@router.get("/suggestions")
def suggestions(request: Request, pool: Pool, fields: Fields) -> Response:
    view = parsed(_View, fields)
    page = Page.fetched(
        lambda skip, limit: pool.review.suggestions(skip + limit, domain=view.domain)[skip:], view.page
    )
    domains = sorted({tally.domain for tally in PoolAdmin(pool).counts.tallies()})
    return render(request, "suggestions.html", view=view, suggestions=page, domains=domains)


@router.post("/memories/{id}/feedback")
def rate(pool: Pool, id: str, fields: Fields) -> Response:
    origin = parsed(_Origin, fields)
    result = give_feedback(pool, stored(pool, id).id, parsed(_Rating, fields).good, BY)
    return origin.done(result.effect, id)


@router.get("/memories/{id}/correct")
def correction_form(request: Request, pool: Pool, id: str, fields: Fields) -> Response:
    record = stored(pool, id)
    return _form(request, record, parsed(_Origin, fields), {"answer": record.answer})


@router.post("/memories/{id}/correct")
def correct(request: Request, pool: Pool, id: str, fields: Fields) -> Response:
    record, origin = stored(pool, id), parsed(_Origin, fields)
    try:
        result = make_correction(pool, id, parsed(_Correction, fields).answer, None, BY)
    except InmsError as error:
        return _form(
            request, record, origin, fields, 400 if isinstance(error, InputError) else 503, str(error)
        )
    if not result.is_taken:
        refusal = f"The correction was not taken, and the old answer stays as it was. {result.verdict.reason}"
        return _form(request, record, origin, fields, 400, refusal)
    correction_id = result.verdict.id or id
    if result.redacted:
        return done("redacted", "/memories", correction_id)
    return origin.done("corrected", correction_id)


def _form(
    request: Request,
    record: Record,
    origin: _Origin,
    typed: dict[str, str],
    status: int = 200,
    mistake: str | None = None,
) -> Response:
    return render(
        request,
        "correct.html",
        status,
        memory=record,
        origin=origin.model_dump(exclude_none=True),
        typed=typed,
        mistake=mistake,
    )
