"""How many texts with personal details pass unflagged, and how many harmless pairs stay unflagged.

python benchmarks/sharing/personal_details.py DATA [--half even] [--model NAME] [--limit N] [--show]
"""

import logging
import time

from data_sets import HALVES, argument_parser, read_lines

from inms.ingest.personal_data.details import find_details
from inms_apps.datasets import read_examples

PAIRS = (
    "snips",
    "geoquery",
    "nl2bash",
    "banking77",
    "inms-paper/plans",
    "inms-paper/logic",
    "inms-paper/literary",
)
# The data set also marks countries, firms, job titles, ages and dates, which identify nobody by themselves.
PERSONAL = {
    *("PERSON", "STREET_ADDRESS", "ZIP_CODE", "PHONE_NUMBER", "EMAIL_ADDRESS", "IP_ADDRESS"),
    *("CREDIT_CARD", "IBAN_CODE", "US_SSN", "US_DRIVER_LICENSE"),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", help="the policy's name_model")
    parser.add_argument(
        "--limit", type=int, help="read no more than this many rows of each harmless data set"
    )
    parser.add_argument("--show", action="store_true", help="print each miss and each false alarm")
    options = parser.parse_args()
    logging.getLogger("inms_apps").setLevel(logging.ERROR)
    half = HALVES[options.half]

    def measure(name: str, rows: list, personal: bool = False) -> None:
        rows = rows if personal else rows[: options.limit]
        started = time.process_time()
        found = [
            [text[d.start : d.end] for text in row for d in find_details(text, (), options.model)]
            for row in rows
        ]
        each = (time.process_time() - started) / len(rows)
        print(
            f"{name:36}{len(rows):6,} rows {found.count([]) / len(rows):7.1%} unflagged {each * 1e3:7.2f} ms a row"
        )
        for row, details in zip(rows, found, strict=True):
            if options.show and bool(details) != personal:
                print(f"    {details} {row[0][:160]!r}")

    find_details("Load the word lists before the clock starts, Jane Smith. Hi Anna.", (), options.model)
    sentences = read_lines(options.data / "personal-data/sentences.jsonl")[half]
    personal = [[row["text"]] for row in sentences if PERSONAL & {kind for kind, _ in row["spans"]}]
    measure("sentences with a personal detail", personal, personal=True)
    if not options.show:
        measure("sentences with any marked span", [[row["text"]] for row in sentences if row["spans"]], True)
    for name in PAIRS:
        files = sorted((options.data / name).glob("*.jsonl"))
        measure(name, [pair for file in files for pair in read_examples(file)[half]])
    questions = read_lines(options.data / "evergreen/questions.jsonl")[half]
    for language in ("en", "de", "fr", "zh"):
        measure(f"factual questions ({language})", [[row[language]] for row in questions])


if __name__ == "__main__":
    main()
