"""The local judge's measure: is this answer about this question, more than about its broad topic?"""

from collections.abc import Sequence

import numpy as np

from inms.retrieval.embedders import TextEmbedder
from inms.runtime.failures import warn_once
from inms.types import Assessment, Pair

# Any two texts on one topic are alike. What both share with the nearest of these is discounted.
_BROAD_QUESTIONS = (
    "Can you suggest a good plan for me?",
    "How do I get started?",
    "What is the best way to do this?",
    "Give me some advice and tips.",
    "What's a good itinerary for a trip?",
    "How should I study and learn a subject?",
    "What's a good fitness routine?",
    "Write me a poem.",
    "Answer this riddle.",
    "Explain how it works.",
    "Help me fix a problem.",
    "I have a question about my account.",
)
# Both chosen with the default embedder on the seed and stream pairs of the paper's plans data. The mark is
# about the highest at which nine in ten of those pairs still pass.
_DISCOUNT = 0.5
_FIT_AT_50 = 0.275


def assess(pairs: Sequence[Pair], embedder: TextEmbedder) -> list[Assessment]:
    warn_once(
        "INMS has no LLM judge, so it uses the local one, which checks that an answer is about its "
        "question and cannot check that it is true. For a rubric judge, pass llm= to the pool, "
        "or --judge to the command."
    )
    prompts = embedder.embed([pair.prompt for pair in pairs])
    answers = embedder.embed([pair.answer for pair in pairs])
    broad = embedder.embed(_BROAD_QUESTIONS).T
    fits = np.vecdot(prompts, answers) - _DISCOUNT * ((prompts @ broad) * (answers @ broad)).max(axis=1)
    scores = [round(float(score), 1) for score in np.clip(50 + 100 * (fits - _FIT_AT_50), 0, 100)]
    reason = "The local judge scores only how closely the answer bears on the question."
    return [Assessment(score, reason, {"relevance": (score, score)}) for score in scores]
