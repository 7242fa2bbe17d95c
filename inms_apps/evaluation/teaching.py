"""The teacher experiment: how many requests a student takes over from its teacher, and at what quality."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from langchain_core.language_models import BaseChatModel

from inms import InputError, SharedMemory
from inms.admin import PoolAdmin, RunWriter
from inms.plugin import RunContext, RunSettings
from inms_apps.datasets import Example
from inms_apps.evaluation.bench import Bench, NotApplicableError, sample
from inms_apps.evaluation.grading import TextGrader, choose_grader
from inms_apps.evaluation.lockstep import RelayedModel
from inms_apps.evaluation.options import STAND_IN
from inms_apps.evaluation.results import Arm, Comparison, Question
from inms_apps.evaluation.stream_arm import PATIENT
from inms_apps.isolation import without_inms_variables
from inms_apps.models import Conversation, Reply, public_name
from langchain_inms import with_shared_memory, with_teacher

_AGENT = "agent"
_AFTER_A_SHIFT = 200
_TAUGHT, _NO_MEMORY = "with a teacher", "cascade with no memory"
_ALONE, _WITH_MEMORY = "student alone", "student with memory"


@dataclass
class _Answers:
    replies: list[Reply] = field(default_factory=list)
    by_teacher: list[bool] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


def teaching(bench: Bench) -> Comparison:
    options = bench.options
    if not options.models:
        raise NotApplicableError("It needs a model as the student, so leave out --retrieval-only.")
    names = [public_name(options.models[0]), public_name(options.teacher or STAND_IN)]
    if options.prices and options.prices.keys() != set(names):
        raise InputError(
            f"--price names {', '.join(options.prices)}. Give one each for {' and '.join(names)}."
        )
    grader = choose_grader([example.answer for example in bench.references], options.database)
    known, requests = _traffic(bench, grader)
    taught = _teachers_answers(bench, [*known, *requests])
    with without_inms_variables("INMS_RUBRICS"):
        answers = _answer(bench, grader, known, requests, taught)
    metrics = {"quality": "Agrees with the teacher, %", "teacher": "Teacher's share, %"}
    teacher = f"{public_name(options.teacher)} is the teacher" if options.teacher else None
    return Comparison(
        title="Learning from a teacher",
        method=f"{teacher or 'The reference answers stand in for the teacher'}, at quality={options.quality:g}. The "
        f"pool starts with {len(known)} of its answers. The student with memory answers every request from the pool "
        "that the teacher has filled so far. "
        + ("Halfway, the traffic changes to other kinds of answer. " if options.shift else "")
        + grader.rule,
        arms=[
            _result(label, each, requests, taught, grader, bool(teacher)) for label, each in answers.items()
        ],
        metrics=metrics | ({"right": "Right, %"} if teacher else {}),
        questions=list(_questions(requests, options.shift)),
    )


def _traffic(bench: Bench, grader: TextGrader) -> tuple[list[Example], list[Example]]:
    """The questions that the teacher has answered beforehand, and the requests."""
    options = bench.options
    examples = sample(bench.references, None)[options.skip :]
    if options.shift:
        kinds = sorted({_kind(example, grader) for example in examples})
        early = set(Random(0).sample(kinds, len(kinds) // 2))
        before = [example for example in examples if _kind(example, grader) in early]
        after = [example for example in examples if _kind(example, grader) not in early]
        half = min(len(before) - options.prefill, len(after), (options.stream or len(examples)) // 2)
        examples = [*before[: options.prefill + half], *after[:half]] if half > 0 else []
    if not (requests := examples[options.prefill :][: options.stream]):
        raise NotApplicableError(
            "The data leaves no requests. Lower --prefill or --skip; --shift needs two or more kinds of answer."
        )
    return examples[: options.prefill], requests


def _kind(example: Example, grader: TextGrader) -> str:
    return grader.kind(example.answer) or grader.template(example.answer) or example.answer


def _conversation(bench: Bench, question: str) -> Conversation:
    system = [{"role": "system", "content": bench.options.system}] if bench.options.system else []
    return [*system, {"role": "user", "content": question}]


def _teachers_answers(bench: Bench, examples: Sequence[Example]) -> dict[str, Reply]:
    """By question. The teacher is shown no memories, so it can answer all of them beforehand."""
    if (teacher := bench.options.teacher) is None:
        return {example.prompt: Reply(example.answer, cut_off=False) for example in examples}
    conversations = [_conversation(bench, example.prompt) for example in examples]
    replies = bench.generations.replies(teacher, conversations, bench.options.max_tokens)
    return {example.prompt: reply for example, reply in zip(examples, replies, strict=True)}


def _answer(
    bench: Bench,
    grader: TextGrader,
    known: Sequence[Example],
    requests: Sequence[Example],
    taught: Mapping[str, Reply],
) -> dict[str, _Answers]:
    options, domain = bench.options, bench.domain.name
    conversations = [_conversation(bench, request.prompt) for request in requests]

    def ask_student(*asked: Conversation) -> list[Reply]:
        return bench.generations.replies(options.models[0], asked, options.max_tokens, options.logprobs)

    student = RelayedModel(model_name=public_name(options.models[0]), ask=lambda asked: ask_student(asked)[0])
    teacher = RelayedModel(
        model_name=public_name(options.teacher or STAND_IN), ask=lambda asked: taught[asked[-1]["content"]]
    )
    settings: dict[str, Any] = {
        "k": options.k,
        **PATIENT,
        **options.settings,
        "agent": _AGENT,
        "domain": domain,
    }
    answers = {label: _Answers() for label in (_TAUGHT, _NO_MEMORY, _WITH_MEMORY)}
    answers[_ALONE] = _Answers(ask_student(*conversations), [False] * len(requests))
    with bench.pools.open(domain, gate=True) as pool, bench.pools.open(domain, gate=True) as empty:
        _fill(
            pool,
            RunSettings(**settings),
            teacher.model_name,
            {each.prompt: taught[each.prompt] for each in known},
        )
        pools = {_TAUGHT: pool, _NO_MEMORY: empty}
        cascade = _cascade(student, teacher, options.quality, grader)
        cascades = {
            _TAUGHT: cascade(pool, settings),
            _NO_MEMORY: cascade(empty, settings | {"k": 0, "capture": False}),
        }
        reader = with_shared_memory(student, pool=pool, **{**settings, "capture": False})
        last_third_began = 0.0
        for place, request in enumerate(bench.track(requests, "requests")):
            conversation = list(_conversation(bench, request.prompt))
            if place == _last_third(len(requests)):
                last_third_began = time.time()
            answers[_WITH_MEMORY].replies.append(Reply(reader.invoke(conversation).text, cut_off=False))
            answers[_WITH_MEMORY].by_teacher.append(False)
            for label, model in cascades.items():
                reply = model.invoke(conversation)
                answers[label].replies.append(Reply(reply.text, cut_off=False))
                answers[label].by_teacher.append(reply.response_metadata["inms"]["answered_by"] == "teacher")
                # The next request then meets the same pool in every run, and a rerun finds its replies cached.
                pools[label].flush()
        for label, each in pools.items():
            answers[label].counts.update(_counts(each, last_third_began, bench))
    return answers


def _cascade(
    student: BaseChatModel, teacher: BaseChatModel, quality: float, grader: TextGrader
) -> Callable[[SharedMemory, Mapping[str, Any]], BaseChatModel]:
    def agrees(_question: str, draft: str, answer: str) -> bool:
        return grader.grade(draft, answer).right

    return lambda pool, settings: with_teacher(
        student, teacher, quality, pool=pool, agrees=agrees, seed=0, **settings
    )


def _fill(pool: SharedMemory, settings: RunSettings, teacher: str, answers: Mapping[str, Reply]) -> None:
    """As if the teacher had answered these with no student beside it."""
    agent = pool.agent(**settings.agent_options())
    for place, (question, reply) in enumerate(answers.items(), 1):
        if not reply.cut_off:
            writer = RunWriter(pool, agent, settings, RunContext(), question)
            writer.pair(reply.text, {"model": teacher}, verification="correction")
        if place % 100 == 0 or place == len(answers):
            pool.flush()


def _counts(pool: SharedMemory, since: float, bench: Bench) -> dict[str, Any]:
    """What `inms stats` would show for the last third."""
    [found] = PoolAdmin(pool).savings(since, bench.options.prices)
    counts: dict[str, float] = {f"reason {reason}": count for reason, count in found.reasons.items()}
    counts |= {f"tokens {name.replace('_', ' ')}": count for name, count in found.tokens.items()}
    if quality := found.quality:
        ends = {"": quality.value, ", low": quality.low, ", high": quality.high}
        counts |= {f"quality by audits{end}, %": round(100 * value, 1) for end, value in ends.items()}
    if money := found.money:
        counts |= {"cost": round(money.spent, 4), "cost of the teacher alone": round(money.teacher_alone, 4)}
    return {f"last third: {name}": count for name, count in counts.items()}


def _result(
    label: str,
    answers: _Answers,
    requests: Sequence[Example],
    taught: Mapping[str, Reply],
    grader: TextGrader,
    is_real_teacher: bool,
) -> Arm:
    def matches(references: Sequence[str]) -> list[float]:
        pairs = zip(answers.replies, references, strict=True)
        return [100.0 * grader.grade(reply.text, reference).right for reply, reference in pairs]

    scores = {
        "quality": matches([taught[request.prompt].text for request in requests]),
        "teacher": [100.0 * by_teacher for by_teacher in answers.by_teacher],
    }
    if is_real_teacher:
        scores["right"] = matches([request.answer for request in requests])
    return Arm(label=label, scores=scores, replies=answers.replies, counts=answers.counts)


def _last_third(count: int) -> int:
    return 2 * count // 3


def _questions(requests: Sequence[Example], shift: bool) -> Iterator[Question]:
    for place, request in enumerate(requests):
        subsets = ["last third"] if place >= _last_third(len(requests)) else []
        since_shift = place - len(requests) // 2
        if shift and 0 <= since_shift < 2 * _AFTER_A_SHIFT:
            which = "first" if since_shift < _AFTER_A_SHIFT else "next"
            subsets.append(f"{which} {_AFTER_A_SHIFT} after the change")
        yield Question(_AGENT, request, False, tuple(subsets))
