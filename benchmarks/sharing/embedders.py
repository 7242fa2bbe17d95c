"""Questions behind a long template, and the warning about languages.

    python benchmarks/sharing/embedders.py DATA [--half even]

The pool holds 200 of Banking77's questions behind one template, and is asked 100 others. A recall is right if its
first memory has the question's intent.
"""

import statistics
import tempfile
import time
from pathlib import Path

from data_sets import HALVES, argument_parser, read_lines

from inms import SharedMemory
from inms.retrieval.languages import is_foreign

STORED, ASKED = 200, 100
# The characters of template before and after the question.
SHAPES = ((0, 0), (2_000, 0), (0, 2_000), (2_000, 2_000), (20_000, 0), (20_000, 20_000))


def templates(data: Path, half: slice) -> None:
    stored, asked = (read_lines(data / "banking77" / name)[half] for name in ("stream.jsonl", "test.jsonl"))
    stored = stored[:STORED]
    asked = [row for row in asked if row["answer"] in {pair["answer"] for pair in stored}][:ASKED]
    prose = " ".join(
        row["prompt"].rstrip(".") + "." for row in read_lines(data / "nl2bash" / "stream.jsonl")[half]
    )
    print(
        f"{'Template before, after':24}{'right intent first':>20}{'own pair first':>16}{'median recall':>16}"
    )
    for before, after in SHAPES:
        start, end = prose[:before] + "\n", "\n" + prose[before : before + after]
        with tempfile.TemporaryDirectory() as path, SharedMemory(path, judge="none", learn=False) as pool:
            agent = pool.agent("benchmark")
            agent.remember_many([(start + row["prompt"] + end, row["answer"]) for row in stored])
            right, seconds = 0, []
            for row in asked:
                began = time.perf_counter()
                right += agent.recall(start + row["prompt"] + end, k=1)[0].answer == row["answer"]
                seconds.append(time.perf_counter() - began)
            prompts = [start + row["prompt"] + end for row in stored[::10]]
            own = statistics.mean(agent.recall(p, k=1)[0].prompt.strip() == p.strip() for p in prompts)
        median = f"{statistics.median(seconds) * 1000:.0f} ms"
        print(f"{f'{before:,}, {after:,}':24}{right / len(asked):>20.0%}{own:>16.0%}{median:>16}", flush=True)


def languages(data: Path, half: slice) -> None:
    questions = read_lines(data / "evergreen" / "questions.jsonl")[half]
    sets = {f"evergreen, {code}": [row[code] for row in questions] for code in ("en", "de", "fr", "zh")}
    for name in ("banking77", "snips", "nl2bash", "geoquery"):
        sets[name] = [
            text
            for row in read_lines(data / name / "stream.jsonl")[half]
            for text in (row["prompt"], row["answer"])
        ]
    print("\nTexts taken for a language other than English")
    for name, texts in sets.items():
        print(f"{name:24}{statistics.mean(map(is_foreign, texts)):>8.1%} of {len(texts):,}")


if __name__ == "__main__":
    options = argument_parser(__doc__).parse_args()
    templates(options.data, HALVES[options.half])
    languages(options.data, HALVES[options.half])
