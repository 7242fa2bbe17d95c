"""How many covered and unrelated questions get memories, for pools of several kinds and sizes.

    python benchmarks/sharing/relevance.py DATA [--embedder NAME] [--half even]

Covered questions are a data set's own test questions. Unrelated ones are general-knowledge and search questions.
The pool "assistant" mixes spoken requests with bank customers' questions, and so has the widest range of topics.
"""

import random
from pathlib import Path

import numpy as np
from data_sets import HALVES, argument_parser, read_lines

from inms.retrieval.embedders import DEFAULT_EMBEDDER, TextEmbedder
from inms.retrieval.floor import measure_bounds, measure_floor

SIZES = (20, 60, 300, 1_500, 3_000)
DRAWS = 10
QUESTIONS = 400


def read(path: Path, field: str = "prompt") -> list[str]:
    rows = read_lines(path)
    return [row["messages"][0]["content"] if "messages" in row else row[field] for row in rows]


def data_sets(folder: Path, half: slice) -> dict[str, tuple[list[str], list[str]]]:
    """Each one's stored prompts, and its test questions that are not among them."""
    sets = {
        name: (read(folder / name / "stream.jsonl")[half], read(folder / name / "test.jsonl")[half])
        for name in ("banking77", "snips", "nl2bash", "geoquery")
    }
    (bank, bank_test), (snips, snips_test) = sets["banking77"], sets["snips"]
    sets["assistant"] = (bank + snips, bank_test[: QUESTIONS // 2] + snips_test)
    for name in ("plans", "logic"):
        paper = folder / "inms-paper" / name
        tests = [question for path in sorted(paper.glob("test-*")) for question in read(path)[half]]
        sets[name] = (read(paper / "seed.jsonl"), tests)
    return {
        name: (stored, [question for question in tests if question not in stored][:QUESTIONS])
        for name, (stored, tests) in sets.items()
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--largest", type=int, default=SIZES[-1], help="the most pairs in a pool")
    arguments = parser.parse_args()
    half, embedder = HALVES[arguments.half], TextEmbedder(arguments.embedder)
    bounds = measure_bounds(embedder)
    unrelated = embedder.embed(
        read(arguments.data / "evergreen" / "questions.jsonl", "en")[half][::4]
        + read(arguments.data / "follow-ups" / "turns.jsonl", "rewrite")[half][::2]
    )
    print(f"The floor lies between {bounds.lowest:.2f} and {bounds.highest:.2f}.")
    print("| Pool | Pairs | Floor | Covered get memories | Unrelated get memories |\n|---|---|---|---|---|")
    for name, (stored, tests) in data_sets(arguments.data, half).items():
        prompts = embedder.embed(random.Random(0).sample(stored, min(len(stored), arguments.largest)))
        covered = embedder.embed(tests)
        for size in sorted({min(size, len(prompts)) for size in SIZES}):
            figures = []
            for draw in range(DRAWS):
                pool = np.random.default_rng(draw).permutation(prompts)[:size]
                floor = measure_floor(pool, bounds)
                shown = [((asked @ pool.T).max(axis=1) >= floor).mean() for asked in (covered, unrelated)]
                figures.append([floor, *shown])
            print("| {} | {} | {:.2f} | {:.0%} | {:.0%} |".format(name, size, *np.mean(figures, axis=0)))


if __name__ == "__main__":
    main()
