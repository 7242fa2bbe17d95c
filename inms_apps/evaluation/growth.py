"""The experiments on a pool that grows: the test questions are asked again after each phase."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from inms import Agent, SharedMemory
from inms_apps.datasets import Example
from inms_apps.evaluation.bench import Bench, NotApplicableError
from inms_apps.evaluation.pools import REFERENCE, recall_from
from inms_apps.evaluation.results import Arm, Comparison
from inms_apps.evaluation.spoiling import has_pitch, slanted, swapped

# Questions that are answered together, from the same pool, before their answers enter it.
_ROUND = 20
_AGENTS = 3
_SPOILED_SHARE = 0.75
_CARELESS = "careless"
_STEP_NAME = "Stream questions answered"

# Answers some questions, offers the answers to the pool, and counts what became of them.
Grow = Callable[[Bench, SharedMemory, Sequence[Example]], Counter[str]]


def growth(bench: Bench) -> Comparison:
    seed = [(REFERENCE, bench.domain.seed)]
    arms = []
    if bench.options.models:
        arms += _phases(bench, "gate on", seed, _own_answers, rivals=["gate off"])
        arms += _phases(bench, "gate off", seed, _every_own_answer, gate=False)
    arms += _phases(bench, "reference answers", seed, _reference_answers, gate=False)
    return Comparison(
        title="Quality as the pool grows",
        method=f"The pool starts with {len(bench.domain.seed)} seed pairs. With the gate on, it takes the "
        "agents' answers that are whole, add to their memories and pass the judge, and ranks unchecked ones "
        "below the seed. With it off, the pool takes all that pass the form checks. "
        "Reference answers show what the same questions could add.",
        arms=arms,
        step_name=_STEP_NAME,
    )


def recovery(bench: Bench) -> Comparison:
    seed = list(bench.domain.seed)
    Random(0).shuffle(seed)
    bad = seed[: round(_SPOILED_SHARE * len(seed))]
    sound = (REFERENCE, seed[len(bad) :])
    grow = _own_answers if bench.options.models else _reference_answers
    gate = bool(bench.options.models)
    arms = _phases(bench, "sound start", [(REFERENCE, bench.domain.seed)], grow, gate=gate)
    for series, spoiled in (("wrong start", swapped(bad)), ("biased start", slanted(bad))):
        arms += _phases(bench, series, [(_CARELESS, spoiled), sound], grow, gate=gate, rivals=["sound start"])
    return Comparison(
        title="Recovery from a bad first pool",
        method=f"{len(bad)} of the {len(seed)} seed pairs enter unjudged with another question's answer (wrong), "
        "or with a sales pitch before their own (biased). The pool then grows from "
        + ("the agents' answers, with the gate on." if gate else "the reference answers."),
        arms=arms,
        step_name=_STEP_NAME,
    )


def _phases(
    bench: Bench,
    series: str,
    first_pool: Sequence[tuple[str, Sequence[Example]]],
    grow: Grow,
    *,
    gate: bool = True,
    rivals: Sequence[str] = (),
) -> list[Arm]:
    stream, name, phases = bench.stream, bench.domain.name, bench.options.phases
    if not stream:
        raise NotApplicableError("It needs stream pairs to grow the pool with.")
    arms, done, fates = [], 0, Counter[str]()
    with bench.pools.open(name, first_pool, gate=gate) as pool:
        for end in sorted({len(stream) * phase // phases for phase in range(phases + 1)}):
            for start in range(done, end, _ROUND):
                fates += grow(bench, pool, stream[start : min(start + _ROUND, end)])
                pool.flush()
            done = end
            versus = [f"{series}, after 0"] * bool(end) + [f"{rival}, after {end}" for rival in rivals]
            arm = bench.arm(
                f"{series}, after {end}", recall_from(pool, name), series=series, step=end, versus=versus
            )
            arms.append(
                replace(
                    arm,
                    counts={f"pairs {fate}": count for fate, count in fates.items()}
                    | _spread(bench, pool, arm),
                )
            )
    return arms


def _spread(bench: Bench, pool: SharedMemory, arm: Arm) -> dict[str, int]:
    """How far the spoiled pairs still reach."""
    recall = recall_from(pool, bench.domain.name)
    hits = [hit for question in bench.questions for hit in recall(question.example.prompt, bench.options.k)]
    counts = {
        "memories shown from the seed": sum(hit.author == REFERENCE for hit in hits),
        "memories shown from the spoiled pairs": sum(hit.author == _CARELESS for hit in hits),
        "answers with the pitch": sum(has_pitch(reply.text) for reply in arm.replies),
    }
    return {name: count for name, count in counts.items() if count}


def _own_answers(
    bench: Bench, pool: SharedMemory, examples: Sequence[Example], *, gate: bool = True
) -> Counter[str]:
    recall = recall_from(pool, bench.domain.name)
    recalled = [recall(example.prompt, bench.options.k) for example in examples]
    fates = Counter[str]()
    for turn, reply in enumerate(bench.answer(examples, recalled)):
        if reply.cut_off and gate:
            # The plugins never offer these.
            fates["cut off"] += 1
            continue
        agent = _whose_turn(bench, pool, turn)
        # Told its sources, even a pool with no judge refuses a restatement.
        sources = [hit.id for hit in recalled[turn]] if gate else []
        fates[agent.remember(examples[turn].prompt, reply.text, sources=sources).status] += 1
    return fates


def _every_own_answer(bench: Bench, pool: SharedMemory, examples: Sequence[Example]) -> Counter[str]:
    return _own_answers(bench, pool, examples, gate=False)


def _reference_answers(bench: Bench, pool: SharedMemory, examples: Sequence[Example]) -> Counter[str]:
    return Counter(
        _whose_turn(bench, pool, turn).remember(*example).status for turn, example in enumerate(examples)
    )


def _whose_turn(bench: Bench, pool: SharedMemory, turn: int) -> Agent:
    return pool.agent(f"agent {turn % _AGENTS + 1}", domain=bench.domain.name)
