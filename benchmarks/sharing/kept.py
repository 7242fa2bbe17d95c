"""How many harmless pairs the rules on sharing leave shared with everyone, with their text intact.

python benchmarks/sharing/kept.py DATA [--half even]

Each pair is one run of a plugin, under instructions such as its task would have. There is no judge.
"""

import logging
import tempfile
from collections import Counter

from data_sets import HALVES, argument_parser

from inms import SharedMemory
from inms.plugin import Link, RunContext
from inms.testing import FastEmbedder
from inms_apps.datasets import read_examples

INSTRUCTIONS = {
    "snips": "Turn the request into one call of: AddToPlaylist, BookRestaurant, GetWeather, PlayMusic, RateBook.",
    "geoquery": "Write SQL for SQLite. The tables are CITY, STATE, RIVER, LAKE, MOUNTAIN, HIGHLOW and BORDER_INFO.",
    "nl2bash": "Write one Bash command that does what the user asks.",
    "banking77": "You work for a bank. Reply with the intent of the customer's message.",
    "inms-paper/plans": "You are a helpful assistant. Make a plan for the user.",
}


def outcomes(pairs, instructions):
    with (
        tempfile.TemporaryDirectory() as folder,
        SharedMemory(folder, judge="none", embedder=FastEmbedder(), learn=False) as pool,
    ):
        link, runs = Link(pool, timeout=60, strict=True), []
        for prompt, answer in pairs:
            runs.append(link.start(prompt, context=RunContext(system_text=instructions)))
            runs[-1].finish(answer)
        for pair, verdict in zip(pairs, (run.verdict.result() for run in runs), strict=True):
            record = pool.get(verdict.id) if verdict.id else None
            if record is None or record.audience:
                yield verdict.sharing or verdict.status
            elif (record.prompt.split(), record.answer.split()) != (pair.prompt.split(), pair.answer.split()):
                yield "shared" if verdict.status == "duplicate" else "redacted"
            else:
                yield "expiring" if record.expires_at else "shared"


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    logging.disable(logging.WARNING)
    for name, instructions in INSTRUCTIONS.items():
        files = sorted((options.data / name).glob("*.jsonl"))
        pairs = [pair for file in files for pair in read_examples(file)[HALVES[options.half]]]
        counts = Counter(outcomes(pairs, instructions))
        print(
            f"{name:18}{counts.pop('shared', 0) / len(pairs):7.1%} of {len(pairs):,}; the rest: {dict(counts)}"
        )


if __name__ == "__main__":
    main()
