"""What a taught run takes from its pool, and gives back. This loads the whole core, so it is imported on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inms.ingest.placeholders import method_of
from inms.ingest.plausibility import reply_log_probability
from inms.plugin.runs import Run
from inms.pool import SharedMemory, parts_of
from inms.retrieval.injection import Injection
from inms.retrieval.tasks import Assignment, Task
from inms.runtime import failures
from inms.runtime.process import this_process
from inms.settings import RunSettings, TeachingSettings
from inms.teaching import signals
from inms.teaching.agreement import exact_agreement
from inms.teaching.calibration import Calibration
from inms.teaching.replies import ModelReply
from inms.teaching.store import CallNote
from inms.text.fingerprints import instructions_version
from inms.types import Agrees, Hit

_NEIGHBOURS = 10
# Such a memory is no answer, or was looked up for one user and may have changed since.
_NOT_REUSABLE = ("method", "tool", "earlier_turn", "private_source")


@dataclass(frozen=True)
class Lesson:
    injection: Injection
    neighbours: Sequence[Hit]
    # For each neighbour, whether the student had agreed with the teacher on it.
    record: Sequence[bool | None]
    calibration: Calibration
    reusable: Hit | None
    run_check: Callable[[Callable[[], object]], bool | None]

    def signals(self, question: str, draft: ModelReply, passed_check: bool, has_history: bool) -> list[float]:
        # A choice of tool is compared with the neighbours in the form in which it would be stored.
        question, text = method_of(question, draft.calls) if draft.calls else (question, draft.text)
        found = signals.from_neighbours(question, text, self.neighbours, self.injection.hits, self.record)
        found = found._replace(
            certainty=signals.certainty(reply_log_probability(draft.log_probabilities)),
            passed_check=passed_check,
            calls_tools=bool(draft.calls),
            has_history=has_history,
        )
        return [round(float(value), 3) for value in found]


def fetch_lesson(
    pool: SharedMemory,
    run: Run,
    setup: str,
    quality: float,
    injection: Injection,
    search: Callable[[RunSettings], list[Hit]],
    reuse_for: Assignment | None,
) -> Lesson:
    parts = parts_of(pool)
    wider = {"k": _NEIGHBOURS if run.settings.k else 0, "unverified": "never", "min_similarity": -1}
    neighbours = search(run.settings.model_copy(update=wider))
    calibration = parts.teaching.calibration(setup, quality)
    run_ids = parts.records.values("run_id", [hit.id for hit in neighbours])
    record = [calibration.agreed_by_run.get(run_ids.get(hit.id) or "") for hit in neighbours]
    reusable = _reusable(pool, run.question, neighbours, reuse_for) if reuse_for else None
    return Lesson(injection, neighbours, record, calibration, reusable, parts.checks.result)


def _reusable(
    pool: SharedMemory, question: str, neighbours: Sequence[Hit], assignment: Assignment
) -> Hit | None:
    """A verified answer to the very same question, given under the same instructions."""
    same = [
        hit
        for hit in neighbours
        if hit.prompt.strip() == question.strip()
        and hit.verification != "none"
        and hit.sharing not in _NOT_REUSABLE
        and not (hit.conflicts or hit.unreviewed)
    ]
    tasks = parts_of(pool).records.values("task", [hit.id for hit in same]) if same else {}
    for hit in same:
        # The source hashes the writer's name with its instructions and tools. A pair that the program gave has none.
        sources = {
            Assignment(name, assignment.instructions, assignment.tools).task.source
            for name in (hit.author, assignment.name)
        }
        if Task.parse(tasks.get(hit.id)).source in ("", *sources):
            return hit
    return None


def setup_of(run: Run, teaching: TeachingSettings, tools: Sequence[str]) -> str:
    """Calls of one set-up are calibrated together. It leaves out the prompt, which is often filled in for each user."""
    step = "after tools" if run.context.tool_calls else "first"
    parts = (
        run.settings.domain,
        run.settings.agent,
        teaching.student,
        teaching.teacher,
        step,
        *sorted(tools),
    )
    return instructions_version("\n".join((*parts, *signals.Signals._fields)))


def record_call(
    pool: SharedMemory,
    call: CallNote,
    question: str,
    compared: tuple[ModelReply, ModelReply] | None,
    agrees: Agrees | None,
) -> None:
    """`compared` holds the draft and the teacher's answer, if the call has both."""
    parts, agreed = parts_of(pool), exact_agreement(*compared) if compared else None
    parts.teaching.add(call, agreed, parts.clock())

    def compare(draft: str, answer: str) -> None:
        try:
            parts.teaching.set_agreed(call, parts.agreement.of(question, draft, answer, call.domain, agrees))
        except Exception as error:  # noqa: BLE001 - nobody waits for this, so nobody else would report it
            failures.report("agreement", error)

    if compared and agreed is None:
        # A judge may be slow, so this has threads of its own, which no run waits for.
        this_process().comparisons.start(lambda: compare(compared[0].text, compared[1].text))
