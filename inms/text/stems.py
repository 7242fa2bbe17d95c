"""Which words carry meaning, and their stems. For English and Chinese."""

import re

_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")
STOP_WORDS = frozenset(
    """
    a about also an and any are as at be because been both but by can could did do does each for from had has have
    he her here his how i if in into is it its just ll m may me my of or our please re s she should so some than
    that the their them then there these they this those to us ve was we were what when where which while who whom
    why will with would you your
    according again basically brief briefly currently essentially know known overall recap restate short simply sum
    summarise summarize summary tell
    的 了 是 在 和 吗 呢 吧 么 什 我 你 请
    """.split()  # noqa: SIM905
)


def stem(word: str) -> str:
    return _ENDING.sub("", word)
