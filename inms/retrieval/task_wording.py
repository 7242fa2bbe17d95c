"""Reads the kind of task from an agent's instructions, or failing that from its name.

The rules are for English, with the main verbs of a few other languages.
"""

import re
from functools import lru_cache

# A task is stated at the start of the instructions, or at their end, after the input.
_STATEMENT_CHARS = 400
# These sentences describe an exception or a last step, and not the task.
_ASIDE = re.compile(r"(?:^|(?<=[.!?\n]))(?:\s*if\b|[^.!?\n]*\bat the end\b)[^.!?\n]*")

# A verb states the task if it gives an order or says what the agent does: not in "use the extracted text".
_ORDER = r"(?:^|[.!?:,\n] ?|\b(?:you|to|please|that|who|and|then|will|must|should|always|only|for|at) )"
_REPLY = r"answer|reply|respond|output|return|give"
_ROLE = r"(?:agent|assistant|bot|model|engine|system|service|tool|expert|task|algorithm)"
_SQL = r"sql|sqlite|postgres|mysql"
_CODE = rf"{_SQL}|(?:bash|shell) (?:command|one-liner)|(?<=to )bash|cypher|regex|(?:function|api) call"
_LANGUAGE = (
    "english|french|german|spanish|italian|portuguese|dutch|polish|russian|ukrainian|turkish|arabic|hebrew"
    "|hindi|chinese|japanese|korean|vietnamese|thai|indonesian|swedish|greek"
)
_WITHIN_SENTENCE = r"\b[^.\n]{0,80}"
# Two or more short options, as in "spam or ham".
_ITEM = r"[\"'`]?[\w-]{1,60}(?: [\w-]{1,30})?[\"'`]?"
_OPTIONS = rf"{_ITEM}(?:, ?| or | and | ?[/|] ?){_ITEM}"


def _order(verbs: str, rest: str = r"\b(?! your\b)") -> str:
    """By default, not "summarise your plan", which is about the form of another task's answer."""
    return rf"{_ORDER}(?:{verbs})(?:e|es|s|y|ies|ing|ying)?{rest}"


# The earliest match in the text wins, and of those that start together, the first here.
_WORDINGS = {
    "code": [
        _order(
            rf"{_REPLY}|writ|generat|creat|convert|translat|turn|produc", rf"{_WITHIN_SENTENCE}\b(?:{_CODE})"
        ),
        rf"text.?(?:to|2).?sql|\b(?:{_SQL}).{{0,120}}\b(?:query|generator)\b|syntactically correct",
    ],
    "classify": [
        _order("classif|categori[sz]|triag"),
        _order("label|tag|route|rate", r" (?:the|this|each|every)\b"),
        _order("sort", rf"{_WITHIN_SENTENCE} into\b"),
        _order("decide|determine|say|tell me", r" (?:whether|if) (?:this|the|an?) (?!user |customer )"),
        _order("detect|determine|identify|give|analy[sz]e|name|pick|choose|assign|what is|which", " ")
        + r"(?:\w+ ){0,2}(?:sentiment|intent|category|topic|label)\b",
        _order(_REPLY, r"\b[^.\n]{0,30}\b(?:one of|label|category)\b"),
        _order(_REPLY, rf"\b[^.\n]{{0,30}}(?:with|word[:,]?) (?:{_ITEM}, )*{_ITEM},? or {_ITEM}(?:[.\n]|$)"),
        rf"\bis (?:this|the){_WITHIN_SENTENCE} or \w+\?",
        rf"classifier|categori[sz]er|(?:classification|sentiment analysis) {_ROLE}",
        r"klassifizier|\bclasifica|\bclassifi(?:ez|ca|que)\b|分类|分類",
    ],
    "extract": [
        _order("extract|pars|pull out"),
        _order(
            "list|find|pull|identify", rf"{_WITHIN_SENTENCE}\b(?:in|from|of) (?:the|this) (?:text|following)"
        ),
        _order(rf"{_REPLY}|convert|produc", rf"{_WITHIN_SENTENCE}\bjson\b"),
        rf"extractor|extraction {_ROLE}|extrahier|\bextra(?:e|is|yez|ia)\b|提取|抽出",
    ],
    "translate": [
        _order("translat"),
        _order("put|render|convert|turn|rewrit", rf"{_WITHIN_SENTENCE} (?:to|into) (?:{_LANGUAGE})"),
        rf"translator|translation {_ROLE}|übersetz|\btradu(?:ce|is|z|ci|ct)|翻译|翻訳",
    ],
    "summarise": [
        _order("summari[sz]|condens|shorten|sum up"),
        _order("writ|giv|provid|produc|creat|generat", r" (?:[\w-]+ ){0,4}(?:summary|gist)\b"),
        rf"summari[sz]er|summari[sz]ation {_ROLE}|\btl;?dr|zusammenfass|\bfasse\b|\brésume|总结|要約",
    ],
    "rewrite": [_order("rewrit|rephras|paraphras|proofread"), "proofreader|(?:fix|correct) the grammar"],
    "chat": [
        _order(
            "answer|respond to|help|assist|chat|advis|plan|suggest|recommend|explain",
            r"\b(?! (?:with|in|only|me)\b|:)",
        )
    ],
}
_KIND = re.compile("|".join(f"(?P<{kind}>{'|'.join(wordings)})" for kind, wordings in _WORDINGS.items()))
_KIND_IN_NAME = re.compile(
    "(?P<code>sql)|(?P<classify>classif|sentiment)|(?P<extract>extract)|(?P<translate>translat)"
    "|(?P<summarise>summar)"
)
# What tells two tasks of one kind apart: the name of the group that matches, or else its text.
_SUBJECTS = {
    "code": re.compile(rf"(?P<sql>{_SQL})|(?P<shell>bash|shell)|(?P<call> call\b)|(cypher|regex)"),
    "classify": re.compile(
        r"(?P<sentiment>sentiment|positive)|\b(topic|intent|spam|priority|urgency|emotion)"
    ),
    "translate": re.compile(rf"\b(?:to|into)[ _-]({_LANGUAGE})"),
}
# Options after a word that introduces them, a question that offers a choice, a bulleted list, or JSON keys.
_LIST = re.compile(
    rf"(?:[:(\[]|(?<!such )\b(?:as|of|into|with|either|keys|fields)\b)\s{{0,9}}{_OPTIONS}"
    rf"|\w or \w{{1,30}}\?|(?:\n ?[-*] {_ITEM}(?::[^\n]{{0,200}})?(?=\n|$)){{2}}|\"\w{{1,60}}\":"
)


@lru_cache(32)
def stated_task(instructions: str, name: str) -> tuple[str, str]:
    """The kind of task and its subject, such as ("translate", "french"). Either is "" if it is not stated."""
    text, name = instructions.strip().casefold(), name.casefold()
    statement = _ASIDE.sub("", text[:_STATEMENT_CHARS] + text[_STATEMENT_CHARS:][-_STATEMENT_CHARS:])
    found = _KIND.search(statement) or _KIND_IN_NAME.search(name)
    kind = (found and found.lastgroup) or ""
    subject = _SUBJECTS[kind].search(f"{statement} {name}") if kind in _SUBJECTS else None
    return kind, (subject.lastgroup or subject[subject.lastindex or 0]) if subject else ""


def lists_options(instructions: str) -> bool:
    """Whether the instructions spell out the labels or fields that an answer may have."""
    return bool(_LIST.search(instructions))
