"""A rejected pair is judged again under another judge, and only then."""

import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import lru_cache, partial

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from llama_index.core.llms import MockLLM

from inms.ingest.judges.fingerprint import fingerprint
from inms.testing import ScriptedJudge

PAIR = ("How do I list hidden files?", "Run ls -a in the folder.")


def score(prompt, answer, value):
    return value


def closure(value):
    return lambda prompt, answer: bool(value)


def defined(source):
    scope = {"__name__": "app"}
    exec(source, scope)
    return scope["judge"]


class Length:
    def __init__(self, least, api_key="one"):
        self._least, self.api_key = least, api_key
        self.lock, self.seen, self.count = threading.Lock(), [], 0

    def __call__(self, prompt, answer):
        self._note(answer)
        return len(answer) >= self._least

    def _note(self, answer):
        self.seen.append(answer)
        self.count += 1


@dataclass(slots=True)
class Settings:
    least: int


def chat(**options):
    return ChatOpenAI(**{"model": "judge", "api_key": "one", "base_url": "http://127.0.0.1/v1"} | options)


# Each makes one judge from 0 and another from 1.
KINDS = {
    "lambdas": lambda n: [lambda q, a: 0, lambda q, a: 100][n],
    "closures": closure,
    "closures over a set": lambda n: closure({"red", "green", "blue", str(n)}),
    "closures over a dict": lambda n: closure({"limits": [n]}),
    "closures over a pattern": lambda n: closure(re.compile("x" * 300 + str(n))),
    "closures over settings": lambda n: closure(Settings(n)),
    "closures over an object": lambda n: closure(Length(n)),
    "partials": lambda n: partial(score, value=n),
    "defaults": lambda n: lambda q, a, value=n: value,
    "bodies": lambda n: defined(f"def judge(q, a): return len(a) {'<>'[n]} 5"),
    "constants": lambda n: defined(f"LEAST = {n}\ndef judge(q, a): return any(len(w) > LEAST for w in a)"),
    "helpers": lambda n: defined(
        f"def helper(): return {n}\ndef judge(q, a): return helper() or judge(a, q)"
    ),
    "decorated": lambda n: lru_cache(closure(n)),
    "objects": Length,
    "bound methods": lambda n: Length(n).__call__,
    "class constants": lambda n: defined(
        f"class J:\n N = {n}\n def __call__(s, q, a): return s.N\njudge = J()"
    ),
    "scripted": ScriptedJudge,
    "LangChain models": lambda n: chat(temperature=n),
    "bound models": lambda n: chat().bind(seed=n),
    "runnables": lambda n: RunnableLambda(lambda text: str(n)),
    "LlamaIndex models": lambda n: MockLLM(max_tokens=n + 1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_judges_of_one_name_are_told_apart(kind):
    make = KINDS[kind]
    assert fingerprint(make(0)) == fingerprint(make(0)) != fingerprint(make(1))


PROGRAM = """
import functools, sqlite3, threading
from inms.ingest.judges.fingerprint import fingerprint

class Judge:
    def __init__(self):
        self.words, self.lock, self.database = set("abcdefgh"), threading.Lock(), sqlite3.connect(":memory:")

    def __call__(self, prompt, answer):
        return answer in {"red", "green", "blue", "grey"} or self.words

judge = Judge()
print(fingerprint(judge), fingerprint(functools.partial(lambda q, a, inner=judge: inner(q, a))))
"""


def test_a_judge_is_the_same_in_another_process():
    def printed(seed):
        return subprocess.check_output(
            [sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed}
        )

    first = printed("1")
    assert first == printed("2")
    assert len(set(first.split())) == 2


def test_use_does_not_change_a_judge():
    log, count = [], 0

    def logging(prompt, answer):
        nonlocal count
        count += 1
        log.append(answer)

    for judge in (logging, Length(3)):
        before = fingerprint(judge)
        judge(*PAIR)
        assert fingerprint(judge) == before


@pytest.mark.parametrize(
    "make",
    [
        lambda key: Length(3, api_key=key),
        lambda key: chat(api_key=key, default_headers={"Authorization": key}),
        lambda key: closure(f"postgresql://app:{key}@db/app"),
    ],
)
def test_credentials_are_no_part_of_it(make):
    assert fingerprint(make("one")) == fingerprint(make("two"))


def test_a_judge_that_cannot_be_inspected_still_judges(open_pool, caplog):
    class Broken(dict):
        def items(self):
            raise RuntimeError("no")

    assert open_pool(judge=closure(Broken(a=1))).agent("alice").remember(*PAIR).status == "accepted"
    assert "identifying the judge" in caplog.text


def test_a_rejected_pair_is_judged_again_by_another_lambda(open_pool):
    judges = (lambda q, a: 0, lambda q, a: 100)
    verdicts = [open_pool(judge=judge).agent("alice").remember(*PAIR) for judge in judges]
    assert [verdict.status for verdict in verdicts] == ["rejected", "accepted"]


def test_a_rejected_pair_is_judged_again_by_another_method(open_pool, judge):
    judge.score = 20
    methods = ("rubric", "yes_no", "yes_no")
    scores = [open_pool(judge_method=method).agent("alice").remember(*PAIR).score for method in methods]
    assert (scores, len(judge.calls)) == ([20, 0, 0], 2)
