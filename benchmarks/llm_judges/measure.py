"""How well the LLM judges tell right answers from plausible wrong ones, and what they cost.

    python benchmarks/llm_judges/measure.py http://127.0.0.1:8000/v1 --model NAME --cache replies.json

Each line of facts.jsonl has a question, a right answer and a wrong one. A model wrote and labelled them. The doubtful
band was chosen on the split "tune", so "report" is the fair one. A cached reply counts with its original cost.
OPENAI_API_KEY is sent if it is set.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from inms import SharedMemory, Verdict
from inms.ingest.judges import yes_no_prompt
from inms.testing import FastEmbedder
from inms_apps.evaluation import statistics
from inms_apps.judges import JUDGE_TOKENS

# The judge's method, whether it sees log-probabilities, and whether a doubtful pair goes on to the rubric.
ARMS = {
    "first-call": ("yes_no", True, False),
    "rubric": ("rubric", False, False),
    "yes-no": ("yes_no", True, True),
    "words-only": ("yes_no", False, True),
}


class MeteredModel:
    """A chat model that caches its replies and adds up their cost."""

    logprobs = top_logprobs = None

    def __init__(self, model: ChatOpenAI, cache: Path, shows_odds: bool) -> None:
        self.spent = Counter[str]()
        self._model = model
        self._cache = cache
        self._shows_odds = shows_odds

    def invoke(self, prompt: str, config: Any, **options: Any) -> AIMessage:
        replies = json.loads(self._cache.read_text()) if self._cache.exists() else {}
        if (key := json.dumps([self._model.model_name, prompt, options])) not in replies:
            start = time.monotonic()
            reply = self._model.invoke(prompt, config, **options)
            usage = reply.usage_metadata or {}
            cost = {name: usage.get(name, 0) for name in ("input_tokens", "output_tokens")}
            cost |= {"calls": 1, "seconds": time.monotonic() - start}
            replies[key] = {"text": reply.text, "odds": reply.response_metadata.get("logprobs"), "cost": cost}
            self._cache.write_text(json.dumps(replies))
        self.spent.update(replies[key]["cost"])
        odds = replies[key]["odds"] if self._shows_odds else None
        return AIMessage(replies[key]["text"], response_metadata={"logprobs": odds})


def judged(model: MeteredModel, method: str, pairs: list[tuple[str, str]]) -> list[Verdict]:
    settings = {"judge_method": method, "judge_workers": 1, "judge_timeout": 600, "learn": False}
    with (
        tempfile.TemporaryDirectory() as path,
        SharedMemory(path, judge=model, embedder=FastEmbedder(), **settings) as pool,
    ):
        return [pool.agent("writer").remember(*pair) for pair in pairs]


def row(arm: str, verdicts: list[Verdict], spent: Counter[str]) -> str:
    """The verdicts alternate between a right answer and a wrong one."""
    right, wrong = verdicts[::2], verdicts[1::2]
    auc = statistics.auc(*([v.score for v in side if v.score is not None] for side in (right, wrong)))
    cells = [
        arm,
        f"{auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f})" if auc else "",
        f"{sum(v.status == 'accepted' for v in wrong)} of {len(wrong)}",
        f"{sum(v.status == 'rejected' for v in right)} of {len(right)}",
        str(sum(v.score is None for v in verdicts)),
        f"{spent['calls'] / len(verdicts):.2f}",
        f"{spent['input_tokens'] / len(verdicts):.0f} + {spent['output_tokens'] / len(verdicts):.0f}",
        f"{spent['seconds'] / len(verdicts):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(arguments: argparse.Namespace) -> None:
    facts = map(json.loads, arguments.facts.read_text("utf-8").splitlines())
    chosen = [fact for fact in facts if fact["split"] == arguments.split][: arguments.questions]
    pairs = [(fact["question"], fact[side]) for fact in chosen for side in ("right", "wrong")]
    chat = ChatOpenAI(
        base_url=arguments.url,
        model=arguments.model,
        api_key=os.environ.get("OPENAI_API_KEY", "none"),
        temperature=0,
        extra_body={"max_tokens": JUDGE_TOKENS} | arguments.options,
    )
    print("| Judge | AUC | Wrong accepted | Right refused | No verdict | Calls | Tokens in + out | Seconds |")
    print("|---" * 8 + "|")
    for arm in arguments.arms:
        method, shows_odds, uses_rubric = ARMS[arm]
        model = MeteredModel(chat, arguments.cache, shows_odds)
        with patch.object(yes_no_prompt, "DOUBTFUL", arguments.band if uses_rubric else (0, 0)):
            verdicts = judged(model, method, pairs)
        print(row(arm, verdicts, model.spent), flush=True)
        if arguments.scores:
            print("right:", *(v.score for v in verdicts[::2]), "\nwrong:", *(v.score for v in verdicts[1::2]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="an OpenAI-compatible server")
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", type=Path, required=True, help="a JSON file for the model's replies")
    parser.add_argument("--facts", type=Path, default=Path(__file__).with_name("facts.jsonl"))
    parser.add_argument("--split", choices=["tune", "report"], default="report")
    parser.add_argument("--questions", type=int, help="use only the first so many")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument(
        "--band", type=float, nargs=2, default=yes_no_prompt.DOUBTFUL, metavar=("LOW", "HIGH")
    )
    parser.add_argument(
        "--options", type=json.loads, default={}, help="more fields for each request, as JSON"
    )
    parser.add_argument("--scores", action="store_true", help="also print each pair's score")
    main(parser.parse_args())
