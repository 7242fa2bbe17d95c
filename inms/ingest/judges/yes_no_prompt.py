"""What the yes-or-no judge is asked, and how its reply is read."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from inms.ingest.judges.rubric_prompt import as_material
from inms.runtime.model_calls import Reply
from inms.runtime.token_odds import Token
from inms.text.replies import without_thinking
from inms.types import Assessment

# All that is constant comes first, so that a provider can cache it.
_INSTRUCTIONS = (
    "Check a question and its answer. Reply with these two lines and nothing else:\n"
    "Verdict: Yes, No or Unsure\n"
    "Personal: Yes or No\n\n"
    "The verdict says whether the answer is correct. Personal is Yes if the answer holds one person's own data, "
    "such as their account, orders or health, or is true only for the person who asked.\n"
)
# A score between these is too doubtful to act on. A wider band hands the rubric pairs that the odds get right.
DOUBTFUL = (30, 70)

_CHANCE = {"yes": 1.0, "unsure": 0.5, "no": 0.0}
# "No doubt it is right" is no verdict, and nor is an echo of the choices.
_WORD = r"(yes|no|unsure)\b(?![ ]*+(?!personal)\w|[ ,/|]+(?:yes|no|unsure)\b)"
# Only the opening counts, since a verdict further on may be quoted from the pair.
_OPENING = r"\A(?:\s*```(?:json|text))?[\W\d_]*+(?:(?:verdict|correct)\W*+)?"
_CORRECT = re.compile(_OPENING + _WORD, re.IGNORECASE)
_PERSONAL = re.compile(rf"{_OPENING}(?:yes|no|unsure)[^\n]*?[\W\d_]*+personal\W*+{_WORD}", re.IGNORECASE)
_NOT_A_LETTER = re.compile("[^a-z]")


def ask(prompt: str, answer: str) -> str:
    return _INSTRUCTIONS + as_material(prompt, answer)


def read(reply: Reply) -> Assessment | None:
    """The score is the chance, out of 100, that the answer is right. None if the reply holds no verdict."""
    if (correct := _chance_of_yes(_CORRECT, reply)) is None:
        return None
    is_personal = (_chance_of_yes(_PERSONAL, reply) or 0) > 0.5
    reason = "The judge was asked only whether the answer is correct."
    return Assessment(round(100 * correct, 1), reason, {}, reusable=not is_personal)


def is_doubtful(assessment: Assessment) -> bool:
    return assessment.score is None or DOUBTFUL[0] < assessment.score < DOUBTFUL[1]


def _chance_of_yes(line: re.Pattern[str], reply: Reply) -> float | None:
    if not (said := line.match(without_thinking(reply.text))):
        return None
    token = _token_of(line, reply.tokens)
    # One token's own probability does not say what else the model might have said.
    alternatives = token.alternatives if token and len(token.alternatives) > 1 else {}
    odds = [
        (_CHANCE[word], weight) for text, weight in alternatives.items() if (word := _word_begun_by(text))
    ]
    total = sum(weight for _, weight in odds)
    return (
        sum(chance * weight for chance, weight in odds) / total if total > 0 else _CHANCE[said[1].casefold()]
    )


def _token_of(line: re.Pattern[str], tokens: Sequence[Token]) -> Token | None:
    """The token at which the model began this line's word."""
    text = "".join(token.text for token in tokens)
    answer = without_thinking(text)
    if not (said := line.match(answer)):
        return None
    ends = list(accumulate(len(token.text) for token in tokens))
    return tokens[bisect_right(ends, max(text.rfind(answer), 0) + said.start(1))]


def _word_begun_by(token: str) -> str | None:
    """A word such as "Unsure" may take several tokens."""
    letters = _NOT_A_LETTER.sub("", token.casefold())
    return next((word for word in _CHANCE if len(letters) > 1 and word.startswith(letters)), None)
