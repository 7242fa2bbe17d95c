"""The review queue, and the conflicts that wait to be settled."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from inms import InputError
from inms.admin import PoolAdmin
from inms_apps.console.forms import BY, EarlyPageNumber, Fields, Pool, parsed
from inms_apps.console.pages.memories import stored, trajectory_of
from inms_apps.console.paging import Page
from inms_apps.console.rendering import done, render

router = APIRouter()


class _View(BaseModel):
    page: EarlyPageNumber = 1


class _Edit(BaseModel):
    prompt: str
    answer: str
    # A field that was emptied is not among those sent.
    evidence: str = ""


class _Settlement(BaseModel):
    conflict: str
    keep: str


@router.get("/review")
def queue(request: Request, pool: Pool, fields: Fields) -> Response:
    page = Page.fetched(
        lambda skip, limit: pool.review.queue(skip + limit)[skip:], parsed(_View, fields).page
    )
    waiting = pool.stats().review_queue
    held = PoolAdmin(pool).browsing.held([memory.id for memory in page.rows])
    return render(request, "review.html", queue=page, waiting=waiting, held=held, trajectory_of=trajectory_of)


@router.post("/review/{id}/approve")
def approve(pool: Pool, id: str) -> Response:
    pool.review.approve(id, by=BY)
    return done("approved", "/review")


@router.post("/review/{id}/reject")
def reject(pool: Pool, id: str, fields: Fields) -> Response:
    pool.review.reject(id, reason=fields.get("reason", "Rejected in review."), by=BY)
    return done("rejected", "/review")


@router.get("/review/{id}/edit")
def editor(request: Request, pool: Pool, id: str) -> Response:
    record = stored(pool, id)
    return render(
        request,
        "edit.html",
        memory=record,
        typed={"prompt": record.prompt, "answer": record.answer, "evidence": record.evidence or ""},
    )


@router.post("/review/{id}/edit")
def edit(request: Request, pool: Pool, id: str, fields: Fields) -> Response:
    record = stored(pool, id)
    try:
        edited = parsed(_Edit, fields)
        pool.review.edit(id, prompt=edited.prompt, answer=edited.answer, evidence=edited.evidence, by=BY)
    except InputError as error:
        return render(request, "edit.html", 400, memory=record, typed=fields, mistake=str(error))
    return done("edited", "/review")


@router.get("/conflicts")
def conflicts(request: Request, pool: Pool, fields: Fields) -> Response:
    number = parsed(_View, fields).page
    page = Page.fetched(lambda skip, limit: pool.review.conflicts(skip + limit)[skip:], number)
    return render(request, "conflicts.html", conflicts=page)


@router.post("/conflicts")
def resolve(pool: Pool, fields: Fields) -> Response:
    settlement = parsed(_Settlement, fields)
    pool.review.resolve(settlement.conflict, keep=settlement.keep, by=BY)
    return done("resolved", "/conflicts")
