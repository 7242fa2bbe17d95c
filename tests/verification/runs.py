from inms.plugin import Link
from tests.conftest import judged

QUESTION = "What is the capital of Australia?"
WRONG, RIGHT = "Sydney", "Canberra"


def run(
    pool, answer=WRONG, question=QUESTION, *, context=None, aliases=(), by_token=(), recalls=True, **settings
):
    """One run of a plugin, judged. With `answer` a function, that is called with the run in place of `finish`."""
    begun = Link(pool, **{"agent": "bob", "strict": True, "timeout": 60} | settings).start(
        question, context=context
    )
    begun.aliases.update(aliases)
    begun.log_probabilities = by_token
    if recalls:
        begun.recall(plain_chat=True)
    answer(begun) if callable(answer) else begun.finish(answer)
    judged(pool)
    return begun


def shown(pool, question=QUESTION, **settings):
    """The answers that another agent's run is shown, best first."""
    begun = Link(pool, **{"agent": "cy", "strict": True, "timeout": 60} | settings).start(question)
    return [hit.answer for hit in begun.recall(plain_chat=True).hits]


def pair_of(pool, begun):
    return pool.get(begun.verdict.result().id)
