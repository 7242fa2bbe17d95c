"""Grants and spaces, and the audit trail."""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from inms import AccessError, InputError, SharedMemory
from inms.admin import PoolAdmin
from inms_apps.console.forms import BY, EarlyPageNumber, Fields, Name, PageNumber, Pool, parsed
from inms_apps.console.paging import Page
from inms_apps.console.rendering import done, render

router = APIRouter()


class _View(BaseModel):
    page: PageNumber = 1
    spaces_page: PageNumber = 1


class _NewGrant(BaseModel):
    agent: Name
    space: Name
    right: Literal["read", "propose", "write"]
    days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    label: Name | None = None


class _Trail(BaseModel):
    actor: Name | None = None
    action: Name | None = None
    subject: Name | None = None
    page: EarlyPageNumber = 1


@router.get("/access")
def grants(request: Request, pool: Pool, fields: Fields) -> Response:
    return _page(request, pool, fields, 200, mistake=None)


@router.post("/access")
def grant(request: Request, pool: Pool, fields: Fields) -> Response:
    try:
        new = parsed(_NewGrant, fields)
        expires = None if new.days is None else timedelta(days=new.days)
        pool.access.grant(new.agent, new.space, new.right, expires=expires, label=new.label, by=BY)
    except (InputError, AccessError) as error:
        return _page(request, pool, fields, 400, mistake=str(error))
    return done("granted", "/access")


@router.post("/access/{id}/revoke")
def revoke(pool: Pool, id: str) -> Response:
    pool.access.revoke(id, by=BY)
    return done("revoked", "/access")


@router.get("/audit")
def audit(request: Request, pool: Pool, fields: Fields) -> Response:
    trail = parsed(_Trail, fields)
    query = trail.model_dump(exclude={"page"}, exclude_none=True)
    events = Page.fetched(lambda skip, limit: pool.audit(**query, limit=skip + limit)[skip:], trail.page)
    memories = PoolAdmin(pool).browsing.records([event.subject for event in events.rows])
    return render(request, "audit.html", typed=query, events=events, memories={row.id for row in memories})


def _page(
    request: Request, pool: SharedMemory, fields: dict[str, str], status: int, mistake: str | None
) -> Response:
    view = parsed(_View, fields)
    live_first = sorted(pool.access.grants(), key=lambda grant: (grant.live, grant.created_at), reverse=True)
    spaces = pool.access.spaces()
    return render(
        request,
        "access.html",
        status,
        typed=fields,
        mistake=mistake,
        grants=Page.of(live_first, view.page),
        spaces=Page.of(spaces, view.spaces_page),
        space_names=[space.name for space in spaces if space.ended_at is None],
    )
