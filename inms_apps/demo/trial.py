"""`--data`: grow the pool with the agents' own answers, then measure them on questions that it has not seen."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from inms import InputError
from inms.admin import DEFAULT_EMBEDDER, TextEmbedder
from inms_apps.datasets import Domain, Example
from inms_apps.demo.samples import Profile, Question
from inms_apps.demo.team import MEMORIES, Offer, Team
from inms_apps.evaluation.overlap import token_f1, tokenize
from inms_apps.models import Reply

NO_MEMORY, RANDOM_PAIRS, SHARED_MEMORY = ARMS = ("No memory", "Random pairs", "Shared memory")


class Exam(NamedTuple):
    """`left_out` counts the test questions that the pool could have answered word for word."""

    questions: Sequence[Question]
    references: Sequence[str]
    left_out: int


class Results(NamedTuple):
    alone: Sequence[Reply]
    shared: Sequence[Offer]
    answers: Mapping[str, Sequence[str]]
    scores: Mapping[str, Sequence[float]]


def stream_questions(stream: Sequence[Example], agents: Sequence[Profile], count: int) -> list[Question]:
    """A stream names no agent, so each question goes to the one whose role is nearest to it."""
    prompts = [example.prompt for example in _shuffled(stream)[:count]]
    if not prompts:
        return []
    embedder = TextEmbedder(DEFAULT_EMBEDDER)
    nearest = (embedder.embed(prompts) @ embedder.embed([agent.role for agent in agents]).T).argmax(axis=1)
    return [Question(agents[place].name, prompt) for place, prompt in zip(nearest, prompts, strict=True)]


def set_exam(domain: Domain, known_prompts: Iterable[str], count: int) -> Exam:
    """The agents take turns, so that each has a like share of any count."""
    known = {tuple(tokenize(prompt)) for prompt in known_prompts}
    unseen = [
        [(agent, example) for example in _shuffled(test) if tuple(tokenize(example.prompt)) not in known]
        for agent, test in domain.tests.items()
    ]
    in_turn = [item for items in zip_longest(*unseen) for item in items if item]
    if not in_turn:
        raise InputError(
            f"Every test question of {domain.name} is also among the pool's. Add questions that are not."
        )
    return Exam(
        questions=[Question(agent, example.prompt) for agent, example in in_turn[:count]],
        references=[example.answer for _, example in in_turn[:count]],
        left_out=sum(map(len, domain.tests.values())) - len(in_turn),
    )


def sit(team: Team, exam: Exam) -> Results:
    """Nothing is captured, so every question meets the same pool."""
    pooled = sorted(Example(record.prompt, record.answer) for record in team.pool.records(domain=team.domain))
    shared = [team.ask(question, capture=False) for question in exam.questions]
    with_random = team.ask_without_pool(
        exam.questions, lambda question: Random(question).sample(pooled, min(MEMORIES, len(pooled)))
    )
    alone = team.ask_without_pool(exam.questions)
    answers = {
        NO_MEMORY: [reply.text for reply in alone],
        RANDOM_PAIRS: [reply.text for reply in with_random],
        SHARED_MEMORY: [offer.answer for offer in shared],
    }
    scores = {arm: list(map(token_f1, texts, exam.references)) for arm, texts in answers.items()}
    return Results(alone, shared, answers, scores)


def _shuffled(examples: Sequence[Example]) -> list[Example]:
    """Files are often sorted by topic. The order is the same each time."""
    return Random(0).sample(examples, len(examples))
