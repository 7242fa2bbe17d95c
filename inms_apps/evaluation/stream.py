"""The stream experiment: agents answer requests through the plugins, and their pool learns from each outcome."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest

from inms_apps.datasets import Example
from inms_apps.evaluation.bench import Bench, NotApplicableError, sample
from inms_apps.evaluation.grading import TextGrader, choose_grader
from inms_apps.evaluation.lockstep import in_lockstep
from inms_apps.evaluation.options import SIGNAL_NAMES, Signal
from inms_apps.evaluation.pools import REFERENCE
from inms_apps.evaluation.results import Arm, Comparison, Question, wording
from inms_apps.evaluation.stream_arm import AGENTS, Request, StreamArm
from inms_apps.isolation import without_inms_variables
from inms_apps.models import public_name


def stream(bench: Bench) -> Comparison:
    options = bench.options
    if not options.models:
        raise NotApplicableError("It needs a model, so leave out --retrieval-only.")
    grader = choose_grader([example.answer for example in bench.references], options.database)
    first_pool = _first_pool(bench.domain.seed, options.first_pool, grader)
    requests = _requests(bench, first_pool)
    # A reference that cannot be graded is found before any work is done.
    for example in [*first_pool, *(request.example for request in requests)]:
        grader.grade(example.answer, example.answer)
    with without_inms_variables("INMS_RUBRICS"), ExitStack() as stack:
        arms = [_open_arm(bench, signal, first_pool, grader, stack) for signal in options.arms]
        _answer(bench, requests, arms)
    return Comparison(
        title="Learning from outcomes",
        method=f"Three agents, two in LangChain and one in LlamaIndex, take requests {options.skip + 1} to "
        f"{options.skip + len(requests)} of the stream in turn. Each pool starts with {len(first_pool)} right "
        f"pairs. An answer is scored before its run gets any feedback or correction. {grader.rule}",
        arms=[_result(arm) for arm in arms],
        metrics={"right": "Right, %", "f1": grader.f1_name},
        questions=list(_questions(requests, first_pool, grader)),
    )


def _first_pool(seed: Sequence[Example], size: int, grader: TextGrader) -> list[Example]:
    by_kind = defaultdict(list)
    for example in sample(seed, None):
        by_kind[grader.kind(example.answer)].append(example)
    return [example for turn in zip_longest(*by_kind.values()) for example in turn if example][:size]


def _requests(bench: Bench, first_pool: Sequence[Example]) -> list[Request]:
    known = {example.prompt for example in first_pool}
    others = [example for example in sample(bench.references, None) if example.prompt not in known]
    requests = [Request(*numbered) for numbered in enumerate(others)][bench.options.skip :]
    if not requests:
        raise NotApplicableError(
            f"The data has {len(others)} requests beside the first pool. Lower --first-pool or --skip."
        )
    return requests[: bench.options.stream]


def _open_arm(
    bench: Bench, signal: Signal, first_pool: Sequence[Example], grader: TextGrader, stack: ExitStack
) -> StreamArm:
    name, count = bench.domain.name, len(AGENTS) if signal is Signal.OWN_POOLS else 1
    pools = [
        stack.enter_context(bench.pools.open(name, [(REFERENCE, first_pool)], gate=True))
        for _ in range(count)
    ]
    return StreamArm(
        signal=signal,
        pools={agent: pools[place % count] for place, agent in enumerate(AGENTS)},
        domain=name,
        options=bench.options,
        grader=grader,
        references={example.prompt.strip(): example.answer for example in [*bench.references, *first_pool]},
    )


def _answer(bench: Bench, requests: Sequence[Request], arms: Sequence[StreamArm]) -> None:
    options, model = bench.options, bench.options.models[0]
    reply_to_all = partial(
        bench.generations.replies, model, max_tokens=options.max_tokens, logprobs=options.logprobs
    )
    task = bench.progress.add_task("  requests", total=len(requests))
    for request in requests:
        answered = in_lockstep([partial(arm.ask, request) for arm in arms], public_name(model), reply_to_all)
        for arm, (run, reply) in zip(arms, answered, strict=True):
            arm.settle(request, run, reply)
        bench.progress.advance(task)
    bench.progress.remove_task(task)


def _result(arm: StreamArm) -> Arm:
    others = [] if arm.signal is Signal.FROZEN else [Signal.FROZEN]
    if arm.signal in (Signal.OWN_POOLS, Signal.NOISY):
        others.append(Signal.CORRECTIONS)
    return Arm(
        label=SIGNAL_NAMES[arm.signal],
        scores={
            "right": [100.0 * grade.right for grade in arm.grades],
            "f1": [100 * grade.f1 for grade in arm.grades],
        },
        replies=arm.replies,
        versus=[SIGNAL_NAMES[other] for other in others],
        counts=arm.summary(),
    )


def _questions(
    requests: Sequence[Request], first_pool: Sequence[Example], grader: TextGrader
) -> Iterator[Question]:
    wordings = {wording(example.prompt) for example in first_pool}
    templates = {grader.template(example.answer) for example in first_pool}
    for place, request in enumerate(requests):
        example = request.example
        subsets = ["second half"] if place >= len(requests) / 2 else []
        if template := grader.template(example.answer):
            subsets.append("known template" if template in templates else "new template")
        yield Question(request.agent, example, wording(example.prompt) in wordings, tuple(subsets))
        wordings.add(wording(example.prompt))
        templates.add(template)
