"""How long an answer stays true, judged from the words of its question."""

import re
from datetime import timedelta

from inms.text.languages import language_of, normalize, phrases

SHORT_LIFETIME = timedelta(hours=3)
LONG_LIFETIME = timedelta(weeks=4)

# A long prompt has its question at one end, and pasted text, which may well say "today", in between.
_END_CHARS = 200

# "How many" asks for no fact about the world if the question supplies the numbers.
_CALCULATION = re.compile(r"\d[^\d.,]\D*\d")

# An answer that says what to do or how to file the question states no fact, so it cannot go stale.
_NOT_A_FACT = re.compile(
    r"""
    # JSON or XML
      \{ | \[\s*[\[{"'] | <\w+[ >]
    # A function call
    | [A-Za-z_][\w.]*\((?:\w+\s*=|["'{]|[\w,\s]*\))
    # SQL
    | (?:SELECT|select|WITH)\s | (?i:insert\sinto|delete\sfrom|update\s\w+\sset)
    # A label
    | (?:(?i:intent|label|category|class|sentiment):\s*\S+
        | [A-Za-z]+_\w+ | (?:Get|Set|Add|Book|Search|Find|Check)[A-Z]\w+
        | (?i:positive|negative|neutral|(?:not\s)?spam|ham|other|billing|urgent))[.?]?$
    # A shell command: one with an option, a pipe or a path, or a well-known one
    | [a-z][\w.+-]*\s(?:\S+\s+){0,6}?(?:--?[A-Za-z]|[|<>]|["'`]?[$~/*](?!\d)|\.\S*/)
    | [A-Za-z_]\w*=\S | [$(]\s?[a-z(] | \.{0,2}/\w
    | (?:sudo|find|ls|cd|pwd|cat|echo|date|cal|df|du|ps|who|whoami|uptime|hostname|history|git|mkdir)(?:\s|$)
    """,
    re.VERBOSE | re.ASCII,
)


def lifetime_of(question: str, answer: str) -> timedelta | None:
    """Hours for an answer about the moment, weeks for a fact that changes slowly, None for one that lasts."""
    opening = answer.strip()[: 2 * _END_CHARS]
    if "```" in answer or _NOT_A_FACT.match(opening.strip("`\"'")):
        return None
    if len(question) > 2 * _END_CHARS:
        question = f"{question[:_END_CHARS]} {question[-_END_CHARS:]}"
    question = normalize(question)
    language = language_of(question)

    def mentions(kind: str) -> bool:
        return bool(phrases(kind, language).search(question))

    if mentions("advice"):
        return None
    settled = mentions("settled") and not mentions("recent")
    if mentions("moment") or (mentions("volatile") and not settled):
        return SHORT_LIFETIME
    if mentions("recent") or (mentions("changing") and not settled and not _CALCULATION.search(question)):
        return LONG_LIFETIME
    return None
