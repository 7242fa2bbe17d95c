"""How many right answers the judges without an LLM accept, and how many answers to another question.

    python benchmarks/local_judge.py DIR [--split test] [--embedder NAME] [--pairs FILE ...]

DIR holds seed.jsonl, stream.jsonl and test-*.jsonl, like the plans data of the INMS paper. The judges' bars were
chosen on that data's seed and stream, so the test rows are the fair ones. A swap within one test file is the
hardest case, as both questions are then on one topic. Each FILE holds more right pairs, such as labels or code.
"""

import argparse
import json
import logging
import random
from collections.abc import Sequence
from pathlib import Path

from inms import InmsError
from inms.ingest.judges.kinds import LocalJudge, RelevanceJudge
from inms.retrieval.embedders import DEFAULT_EMBEDDER, TextEmbedder
from inms_apps.datasets import Example, read_domain

THRESHOLD = 50
SWAPS_A_QUESTION = 20


class Pair(Example):
    domain = "benchmark"


def swapped(examples: Sequence[Example]) -> list[Example]:
    chance, swaps = random.Random(0), []
    for one in examples:
        others = [other for other in examples if one.prompt != other.prompt and one.answer != other.answer]
        chosen = chance.sample(others, min(SWAPS_A_QUESTION, len(others)))
        swaps += [Example(one.prompt, other.answer) for other in chosen]
    return swaps


def accepted(judge: LocalJudge | RelevanceJudge, examples: Sequence[Example]) -> str:
    if not examples:
        return ""
    assessments = judge.assess([Pair(*example) for example in examples])
    passed = sum(not a.rejected and (a.score is None or a.score >= THRESHOLD) for a in assessments)
    return f"{passed / len(examples):.1%} of {len(examples)}"


def main(arguments: argparse.Namespace) -> None:
    domain = read_domain(arguments.folder)
    tests = list(domain.tests.values())
    # Answers are swapped within each group of a row.
    groups: dict[str, Sequence[Sequence[Example]]] = {
        "seed and stream": [[*domain.seed, *domain.stream]],
        "test, swapped across files": [[example for test in tests for example in test]],
        "test, swapped within a file": tests,
    }
    rows = {
        name: (
            [pair for group in each for pair in group],
            [pair for group in each for pair in swapped(group)],
        )
        for name, each in groups.items()
        if name.startswith(arguments.split)
    }
    for file in arguments.pairs:
        lines = map(json.loads, file.read_text("utf-8").splitlines())
        rows[f"{file.parent.name}/{file.name}"] = [Example(row["prompt"], row["answer"]) for row in lines], []
    embedder = TextEmbedder(arguments.embedder)
    print(f"{'Accepted':42}{'own answer':>18}{'swapped answer':>18}")
    for name, (right, wrong) in rows.items():
        for judge in (LocalJudge(embedder, lambda domain: THRESHOLD), RelevanceJudge(embedder)):
            print(
                f"{judge.name:12}{name:30}{accepted(judge, right):>18}{accepted(judge, wrong):>18}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--split", choices=["seed", "test"], default="")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER, metavar="NAME")
    parser.add_argument("--pairs", type=Path, nargs="+", default=[], metavar="FILE")
    logging.getLogger("inms").setLevel(logging.ERROR)
    try:
        main(parser.parse_args())
    except InmsError as error:
        parser.error(str(error))
