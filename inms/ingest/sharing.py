"""Decides who may see an answer, and for how long, by where its content came from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from inms.access.audiences import EVERYONE, NOBODY, is_private, passage_audience, user_audience
from inms.ingest.context import RunContext
from inms.ingest.freshness import lifetime_of
from inms.ingest.lineage import Source, may_rest_on, repeats_facts
from inms.ingest.passages import NewContent, draws_on_history, passages_drawn_on
from inms.ingest.personal_data.details import Detail
from inms.ingest.placeholders import run_without_values, task_without_values, with_details_replaced
from inms.settings import RunSettings
from inms.trajectories.steps import Trajectory
from inms.types import Pair, Passage, Verification

_PUBLIC_TOOL_LIFETIME = timedelta(hours=6)


class Sharing(NamedTuple):
    """What is known of a pair's sharing when its run ends. Each field is one of `Pair`'s."""

    share: str
    user: str | None
    expires_at: float | None
    expiry_is_fixed: bool
    audience: str = EVERYONE
    passages: tuple[Passage, ...] = ()
    sharing: str | None = None
    task: str | None = None
    log_probability: float | None = None
    verification: Verification = "none"


def sharing_by_settings(settings: RunSettings, now: float) -> Sharing:
    lifetime = settings.expires
    expires_at = now + lifetime.total_seconds() if isinstance(lifetime, timedelta) else None
    return Sharing(settings.share, settings.user, expires_at, expiry_is_fixed=lifetime is not None)


def sharing_of_answer(
    question: str, answer: str, context: RunContext, settings: RunSettings, now: float
) -> Sharing:
    """The checks that need the run's context, which is not stored. `reviewed` does the rest in the background."""
    sharing = sharing_by_settings(settings, now)
    if settings.share == "all":
        return sharing
    said = NewContent(question, answer)
    passages = passages_drawn_on(said, context, settings.public_documents)
    sharing = sharing._replace(
        passages=passages, audience=_audience_of(passages), sharing=_cause_of(passages)
    )
    tools = {call.name for call in context.tool_calls} | context.earlier_tools
    # Any result counts: "Yes, it is" can rest on one without sharing a word with it.
    if not are_public(tools, settings):
        return sharing._replace(audience=user_audience(settings.user), sharing="tool")
    if draws_on_history(said, context):
        return sharing._replace(audience=user_audience(settings.user), sharing="earlier_turn")
    if tools and not sharing.expiry_is_fixed:
        expires_at = now + _PUBLIC_TOOL_LIFETIME.total_seconds()
        return sharing._replace(expires_at=expires_at, sharing=sharing.sharing or "public_tool")
    return sharing


def are_public(tools: Iterable[str], settings: RunSettings) -> bool:
    return settings.share == "all" or settings.public_tools == "*" or set(tools) <= set(settings.public_tools)


def reviewed(pair: Pair, sources: Sequence[Source], find_details: Callable[[str], Sequence[Detail]]) -> Pair:
    """The pair as it may be shared, once its sources and its text have been checked."""
    if pair.kind == "trajectory" or pair.sharing == "method":
        return _without_values(pair, find_details) if pair.share != "all" else pair
    pair = _inheriting(pair, sources)
    if pair.share == "all":
        return pair
    if not is_private(pair.audience) and any(
        map(find_details, (pair.prompt, pair.answer, pair.evidence or ""))
    ):
        pair = made_private(pair, "personal")
    if not pair.expiry_is_fixed and (lifetime := lifetime_of(pair.prompt, pair.answer)):
        pair = _expiring(pair, pair.created_at + lifetime.total_seconds())
    return pair


def made_private(pair: Pair, cause: str) -> Pair:
    return replace(pair, audience=user_audience(pair.user), sharing=cause)


def _inheriting(pair: Pair, sources: Sequence[Source]) -> Pair:
    """An answer must not carry what it was shown to more readers than that had, or keep it for longer."""
    has_own_passages = bool(pair.passages)
    for source in sources:
        if is_private(source.audience):
            # With two users' data in it, the answer is for neither.
            user = source.user if pair.user in (None, source.user) and pair.audience != NOBODY else None
            cause = pair.sharing if is_private(pair.audience) else None
            pair = made_private(replace(pair, user=user), cause or "private_source")
        if source.passages and not has_own_passages and may_rest_on(pair, source):
            inherited = {passage[0]: Passage(*passage) for passage in (*pair.passages, *source.passages)}
            pair = replace(pair, passages=tuple(inherited.values()))
            if not is_private(pair.audience):
                pair = replace(pair, audience=_audience_of(pair.passages), sharing=_cause_of(pair.passages))
        has_own_evidence = has_own_passages or pair.expiry_is_fixed or pair.sharing in ("tool", "public_tool")
        if source.expires_at and source.sharing and not has_own_evidence and repeats_facts(pair, source):
            pair = _expiring(pair, source.expires_at)
    return pair


def _expiring(pair: Pair, at: float) -> Pair:
    return replace(pair, expires_at=min(at, pair.expires_at or at), sharing=pair.sharing or "moment")


def _without_values(pair: Pair, find_details: Callable[[str], Sequence[Detail]]) -> Pair:
    def impersonal(text: str) -> str:
        return with_details_replaced(text, find_details(text))

    evidence = pair.evidence and impersonal(pair.evidence)
    if pair.kind != "trajectory":
        return replace(pair, prompt=impersonal(pair.prompt), evidence=evidence)
    task, run = pair.prompt, Trajectory.from_json(pair.answer)
    if pair.sharing == "method":
        task, run = task_without_values(task, run.steps, run.outcome), run_without_values(task, run)
    else:
        run = run.mapped(impersonal)
    return replace(pair, prompt=impersonal(task), answer=run.to_json(), evidence=evidence)


def _audience_of(passages: Sequence[Passage]) -> str:
    """Any one passage that a reader must have will do to find the pair. The ledger then checks the others."""
    return min((passage_audience(passage) for passage in passages if not passage.public), default=EVERYONE)


def _cause_of(passages: Sequence[Passage]) -> str | None:
    needed = [passage for passage in passages if not passage.public]
    if not needed:
        return "public_documents" if passages else None
    return "documents" if any(passage.is_document for passage in needed) else "prompt_values"
