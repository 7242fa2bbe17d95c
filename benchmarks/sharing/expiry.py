"""How many answers get an expiry, among those that change and those that last.

python benchmarks/sharing/expiry.py DATA [--half even] [--show]
"""

from data_sets import HALVES, argument_parser, read_lines

from inms.ingest.freshness import lifetime_of

# The evergreen questions come without answers.
ANSWERS = {"prose": "The answer is given in the usual reference works.", "one word": "Paris"}
LASTING_PAIRS = ("snips", "banking77", "nl2bash", "geoquery", "inms-paper/plans", "inms-paper/logic")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--show", action="store_true", help="print the mistakes")
    options = parser.parse_args()

    def read(name: str) -> list[dict]:
        files = sorted((options.data / name).glob("*.jsonl"))
        return [row for file in files for row in read_lines(file)[HALVES[options.half]]]

    def report(name: str, pairs: list[tuple[str, str]], changes: bool) -> None:
        expires = [lifetime_of(*pair) is not None for pair in pairs]
        print(f"{name:<36}{sum(expires) / len(pairs):6.1%} of {len(pairs):,} expire")
        for pair, verdict in zip(pairs, expires, strict=True):
            if options.show and verdict != changes:
                print("    ", pair)

    questions = read("evergreen")
    for language in ("en", "de", "fr", "zh"):
        for form, answer in ANSWERS.items():
            for kind, changes in (("changing", True), ("lasting", False)):
                pairs = [(row[language], answer) for row in questions if row["evergreen"] != changes]
                report(f"evergreen {language}, {kind}, {form}", pairs, changes)
    for name in LASTING_PAIRS:
        report(name, [pair_of(row) for row in read(name)], changes=False)


def pair_of(row: dict) -> tuple[str, str]:
    if "messages" in row:
        return row["messages"][-2]["content"], row["messages"][-1]["content"]
    return row["prompt"], row["answer"]


if __name__ == "__main__":
    main()
