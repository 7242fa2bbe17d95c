"""Try a prompt: what an agent and a tenant would be shown, and why those."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from inms import InmsError, SharedMemory
from inms.admin import PoolAdmin
from inms.limits import MAX_K
from inms.plugin import Injection
from inms_apps.console.forms import Fields, Name, Pool, parsed
from inms_apps.console.rendering import render

router = APIRouter()


class _Trial(BaseModel):
    prompt: str
    agent: Name
    domain: Name
    tenant: Name | None = None
    user: Name | None = None
    role: Literal["user_facing", "background"] = "user_facing"
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 3


@router.get("/try")
def blank(request: Request, pool: Pool, fields: Fields) -> Response:
    return _page(request, pool, fields, 200, candidates=None)


# A POST, though it changes nothing: a prompt can be long, and does not belong in a browser's history.
@router.post("/try")
def explain(request: Request, pool: Pool, fields: Fields) -> Response:
    try:
        trial = parsed(_Trial, fields)
        agent = pool.agent(trial.agent, domain=trial.domain, role=trial.role)
        candidates = agent.explain(trial.prompt, k=trial.k, tenant=trial.tenant, user=trial.user)
    except InmsError as error:
        return _page(request, pool, fields, 400, candidates=None, mistake=str(error))
    shown = tuple(candidate.hit for candidate in candidates if candidate.shown)
    return _page(request, pool, fields, 200, candidates=candidates, block=Injection("block", shown).block)


def _page(
    request: Request, pool: SharedMemory, fields: dict[str, str], status: int, **values: Any
) -> Response:
    tallies = PoolAdmin(pool).counts.tallies()
    largest = max(tallies, key=lambda tally: tally.memories, default=None)
    usual = (
        {"agent": largest.author, "domain": largest.domain}
        if largest
        else {"agent": "agent", "domain": "general"}
    )
    return render(
        request,
        "trial.html",
        status,
        typed=usual | {"k": "3"} | fields,
        agents=sorted({tally.author for tally in tallies}),
        domains=sorted({tally.domain for tally in tallies}),
        **values,
    )
