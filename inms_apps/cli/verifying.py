"""`inms feedback` and `inms correct`: say that an answer is right or wrong, or replace it."""

from __future__ import annotations

from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from inms.types import OPERATOR
from inms_apps.cli.common import ByOption, JsonOption, PathOption, open_pool
from inms_apps.cli.output import print_fields, print_json, report, say

if TYPE_CHECKING:
    from inms.admin import FeedbackResult

AnswerId = Annotated[str, Argument(help="A memory's id, or any id of a run.")]


class Thumb(StrEnum):
    GOOD = "good"
    BAD = "bad"


def feedback(
    id: AnswerId,
    thumb: Annotated[Thumb, Argument(case_sensitive=False, help="How it turned out.")],
    by: ByOption = OPERATOR,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify an answer as good, or withdraw it as bad.

    Exits with 1 if the feedback is stored but the answer cannot be shared yet.
    """
    from inms.admin import give_feedback

    good = thumb is Thumb.GOOD
    with open_pool(path) as pool:
        result = give_feedback(pool, id, good, by)
    memory = result.memory
    data = {
        "id": id,
        "good": good,
        "effect": result.effect,
        "run_id": result.run_id,
        "memory_id": memory and memory.id,
        "status": memory and memory.status,
        "verification": memory and memory.verification,
        "withdrawn": result.withdrawn,
    }
    report(as_json, data, f"Noted {id} as {thumb}. {_what_it_did(result)}")
    raise Exit(1 if result.effect == "waiting" else 0)


def correct(
    id: AnswerId,
    answer: Annotated[str, Argument(help="The right answer.")],
    question: Annotated[
        str | None, Option(metavar="TEXT", help="The question. Needed only if the run stored none.")
    ] = None,
    by: ByOption = OPERATOR,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a wrong answer with the right one.

    Its copies are replaced too, and `inms retract` reverses it. Exits with 1 if the correction is refused.
    """
    from inms.admin import make_correction

    # A correction needs no judge, and the pairs that wait for one are left to their writers.
    with open_pool(path, judge="none") as pool:
        result = make_correction(pool, id, answer, question, by)
    verdict, corrects = result.verdict, result.memory and result.memory.corrects
    if as_json:
        print_json(asdict(verdict) | {"corrects": corrects, "redacted": result.redacted})
    else:
        fields = {"status": verdict.status, "id": verdict.id, "verification": verdict.verification}
        print_fields(fields | {"corrects": corrects, "reason": verdict.reason})
    if result.redacted:
        say(f"Secrets or personal data were taken out. `inms show {verdict.id}` shows the rest.", err=True)
    if not result.is_taken:
        say("The correction was not taken, and the old answer stays as it was.", err=True)
    raise Exit(0 if result.is_taken else 1)


def _what_it_did(result: FeedbackResult) -> str:
    memory = result.memory
    if result.withdrawn:
        return f"Withdrawn: {', '.join(result.withdrawn)}."
    if memory is None:
        return "The run has no answer in the pool. `inms correct` adds the right one."
    match result.effect:
        case "verified":
            return f"The memory {memory.id} is verified."
        case "shared":
            return f"The memory {memory.id} is verified, and is now shared."
        case "waiting":
            return (
                f"The memory {memory.id} is verified, but not shared yet: a program that has the pool's embedder "
                f"will finish that. {memory.reason}"
            ).strip()
    corrected = f" The memory {memory.superseded_by} has its place." if memory.superseded_by else ""
    return f"The memory {memory.id} has the status {memory.status}.{corrected}"
