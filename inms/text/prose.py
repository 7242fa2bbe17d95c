"""Tells prose from labels, short answers, data and code."""

import re

from inms.text.comparison import is_code
from inms.text.words import UNSPACED

_MIN_SENTENCE_WORDS = 3
# A label or a list of labels has no full stop, but neither has a long poem or a list of steps.
_MIN_UNPUNCTUATED_WORDS = 25
_MIN_PLAIN_SHARE = 0.6
_UNSPACED_CHARACTERS_A_WORD = 1.75

# Comments and strings within code are not prose.
_CODE_BLOCK = re.compile(
    r"""```(?s:.*?)(?:```|\Z)
      | (?:\):|\{|->[ ]\S{1,80}:)\n(?:[ \t].*\n?|\n)+  # an indented body
      | [ ](?:\#|//)[ ].*""",
    re.VERBOSE,
)
# JSON, XML, a function call or SQL, any of which may hold whole sentences.
_STRUCTURED = re.compile(
    r"""(?:[\w.]*[(\[{<].*[)\]}>];?\Z)
      | (?:SELECT|WITH|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)\s
      | (?i:select(?>\s.*?\sfrom\s).*+(?<![.!?]))""",
    re.DOTALL | re.VERBOSE,
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_PLAIN_WORD = re.compile(r"""[*"'“‘«(¿¡]*[^\W\d_][^\s\d_=/\\|$<>{}\[\](.]*+[.)"'”’»*]*""")
_SENTENCE_END = re.compile(r"""[^\s.][.!?।؟][*"'”’»)]*(?:\s|\Z)|[。！？]""")
_LIST_MARKER = re.compile(r"^[ \t]*(?:[-*•#>]+|\d+[.)])[ \t]", re.MULTILINE)
_FIELD = re.compile(r"""[ \t-]*["']?[a-z_][\w-]*["']?[ \t]*[:=]""")


def is_prose(text: str) -> bool:
    """Whether the text is mostly sentences. Only then does its wording show what it is about."""
    text = text.strip()
    if _STRUCTURED.match(text) or _is_fields(text):
        return False
    outside_code = _LIST_MARKER.sub("", _CODE_BLOCK.sub(" ", text))
    unspaced = len(_UNSPACED.findall(outside_code)) / _UNSPACED_CHARACTERS_A_WORD
    chunks = _UNSPACED.sub(" ", outside_code).split()
    plain = unspaced + sum(_PLAIN_WORD.fullmatch(chunk) is not None for chunk in chunks)
    in_code = sum(len(block.split()) for block in _CODE_BLOCK.findall(text))
    total = unspaced + in_code + sum(chunk not in "，。、！？：；" for chunk in chunks)
    enough = _MIN_SENTENCE_WORDS if _SENTENCE_END.search(outside_code) else _MIN_UNPUNCTUATED_WORDS
    if total < enough or plain < _MIN_PLAIN_SHARE * total:
        return False
    return bool(unspaced) or not is_code(outside_code)


def _is_fields(text: str) -> bool:
    """Several lines of `name: value`, as in YAML."""
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) > 1 and all(map(_FIELD.match, lines))
