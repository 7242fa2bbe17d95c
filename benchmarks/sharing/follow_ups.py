"""How many whole questions a run skips, and how many follow-ups and replies.

python benchmarks/sharing/follow_ups.py DATA [--half even] [--show]

The data does not say which later turns are follow-ups, so they are told by their rewrites, in three ways: the rewrite
drops a pronoun; it adds a topic word (four letters or more, and not a common word) from the conversation's earlier
questions or their rewrites; or it differs at all, which also counts mere rewording. The data has no answers, so the
rule on details that an answer takes from earlier turns plays no part.
"""

import re
from collections import defaultdict

from data_sets import HALVES, argument_parser, read_lines

from inms.plugin import follow_ups
from inms.text.languages import phrases

GREETING = ["hi"]
REAL_QUESTION = ["What is the tallest mountain in the world?"]
PRONOUNS = {"it", "its", "they", "them", "their", "he", "him", "his", "she", "her"}
PRONOUNS |= {"this", "that", "these", "those", "there"}

# A question, the user's earlier turns, and the assistant's last reply.
Turn = tuple[str, list[str], str]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--show", action="store_true", help="print the mistakes")
    options = parser.parse_args()
    half = HALVES[options.half]

    def read(name: str) -> list[dict]:
        return read_lines(options.data / name)

    def report(name: str, turns: list[Turn], should_skip: bool) -> None:
        skipped = [is_skipped(*turn) for turn in turns]
        print(f"{name:<56}{sum(skipped) / len(turns):6.1%} of {len(turns):,} skipped")
        for turn, verdict in zip(turns, skipped, strict=True):
            if options.show and verdict != should_skip:
                print("    ", turn[0])

    rows = read("follow-ups/turns.jsonl")
    whole = {
        name: [row["prompt"] for row in read(f"{name}/test.jsonl")[half]] for name in ("banking77", "snips")
    }
    whole["first turns"] = [row["question"] for row in rows[half] if row["turn"] == 1]
    for name, questions in whole.items():
        report(f"{name}, after a greeting", [(text, GREETING, "Hello!") for text in questions], False)
        report(f"{name}, after a question", [(text, REAL_QUESTION, "Everest.") for text in questions], False)

    groups: dict[str, list[Turn]] = defaultdict(list)
    for row in rows[half]:
        before = [r for r in rows if r["conversation"] == row["conversation"] and r["turn"] < row["turn"]]
        if not before:
            continue
        turn = (row["question"], [r["question"] for r in before], "")
        known = topic_words(" ".join(f"{r['question']} {r['rewrite']}" for r in before))
        if (topic_words(row["rewrite"]) - topic_words(row["question"])) & known:
            groups["adds an earlier topic word"].append(turn)
        if (words(row["question"]) - words(row["rewrite"])) & PRONOUNS:
            groups["drops a pronoun"].append(turn)
        groups["is the same" if row["question"] == row["rewrite"] else "differs at all"].append(turn)
    for name, turns in sorted(groups.items()):
        report(f"later turns whose rewrite {name}", turns, name != "is the same")

    later, last = [], []
    for dialogue in read("service-dialogues/dialogues.jsonl")[half]:
        said = [turn["content"] for turn in dialogue["turns"]]
        turns = [(said[at], said[:at:2], said[at - 1]) for at in range(2, len(said), 2)]
        later += turns[:-1]
        last.append(turns[-1])
    replies = [turn for turn in later if turn[2].endswith("?")]
    report("service dialogues: closing turns", last, True)
    report("service dialogues: replies to a question", replies, True)
    report("service dialogues: the same, from the user's turns alone", [(*t[:2], "") for t in replies], True)


def is_skipped(question: str, earlier: list[str], last_reply: str) -> bool:
    return follow_ups.is_small_talk(question) or follow_ups.depends_on_earlier(
        question, "", earlier, last_reply
    )


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def topic_words(text: str) -> set[str]:
    """Each is cut to five letters, so that a change of ending does not count as a new word."""
    return {
        word.rstrip("s")[:5]
        for word in words(phrases("common", "en").sub(" ", text.lower()))
        if len(word) > 3
    }


if __name__ == "__main__":
    main()
