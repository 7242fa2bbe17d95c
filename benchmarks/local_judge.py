"""How many right answers the local judge accepts, and how many answers to another question.

    python benchmarks/local_judge.py DIR

DIR holds seed.jsonl, stream.jsonl and test-*.jsonl, like the plans data of the INMS paper. The judge's
threshold was chosen on that data's seed and stream, so the test rows are the fair ones. A swap within
one test file is the hardest case, as both questions are then on one topic.
"""

import argparse
import tempfile
import uuid
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from inms import InmsError, SharedMemory
from inms_apps.datasets import Example, read_domain


def swapped(examples: Sequence[Example]) -> list[Example]:
    """Each question with the answer to every other one. A sample of these would be off by a point or so."""
    return [
        Example(one.prompt, other.answer)
        for one, other in permutations(examples, 2)
        if one.prompt != other.prompt and one.answer != other.answer
    ]


def accepted(pool: SharedMemory, pairs: Sequence[Example]) -> list[bool]:
    # A domain of their own, so that none is turned away as a duplicate of an earlier trial's pair.
    agent = pool.agent("benchmark", domain=uuid.uuid4().hex)
    return [verdict.status == "accepted" for verdict in agent.remember_many(dict.fromkeys(pairs))]


def share(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes) / len(outcomes):.1%} of {len(outcomes)}" if outcomes else "none to try"


def main(folder: Path) -> None:
    domain = read_domain(folder)
    tests = list(domain.tests.values())
    # Answers are swapped within each group of a row.
    rows: dict[str, Sequence[Sequence[Example]]] = {
        "seed and stream": [[*domain.seed, *domain.stream]],
        "test, swapped across files": [[example for test in tests for example in test]],
        "test, swapped within a file": tests,
    }
    print(f"{'Accepted':30}{'own answer':>18}{'swapped answer':>18}")
    with tempfile.TemporaryDirectory() as path, SharedMemory(path, judge="local", learn=False) as pool:
        for name, groups in rows.items():
            right = [passed for group in groups for passed in accepted(pool, group)]
            wrong = [passed for group in groups for passed in accepted(pool, swapped(group))]
            print(f"{name:30}{share(right):>18}{share(wrong):>18}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    try:
        main(parser.parse_args().folder)
    except InmsError as error:
        parser.error(str(error))
