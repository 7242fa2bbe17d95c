"""Checks that need no judge: answers that are plainly not answers."""

import re

from inms.ingest.prompt_injection import injection_target
from inms.text.words import words

_STOP_MESSAGE = re.compile(
    r"Agent stopped due to|Empty Response$|Model call limits? exceeded|Model call failed after"
    r"|('[^']+' t|T)ool call limits? (exceeded|reached)|Sorry, need more steps to process this request"
)
_REFUSAL = re.compile(
    r"""
    ((i'?m|i\ am)\ (\w+\ )?(sorry|afraid)|sorry|i\ apologi[sz]e|unfortunately|as\ an\ ai[^,.]*)?[,.!\s]*(but\ )?
    (   i(\ can'?t|\ can\ ?not|\ won'?t|\ will\ not|('m|\ am)\ (unable|not\ able)\ to)
        \ (help(?!\ but)|assist|answer|provide|comply|fulfil+|do\ (that|this)|share|give|create|write|generate)\b
      | i\ (don'?t|do\ not)\ (know(\ the\ answer[^.]*)?\s*([.!]|$)|have\ (access|enough|any\ information))
    )
    | (很|非常)?(抱歉|对不起)[，,。]?\s*我(无法|不能)
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A long answer that opens with an apology usually goes on to help.
_MAX_REFUSAL = 400

_PHRASE_WORDS = 6
_MIN_PHRASES = 16
_MIN_DISTINCT_SHARE = 0.4


def junk_reason(prompt: str, answer: str) -> str | None:
    """Why this pair is not worth judging, or None."""
    answer = answer.strip()
    for what, text in (("prompt", prompt.strip()), ("answer", answer)):
        if not text:
            return f"The {what} is empty. Pass a question and its answer, both as text."
        if whom := injection_target(text):
            return f"The {what} gives orders to {whom}. Take them out and offer the pair again."
    if _STOP_MESSAGE.match(answer):
        return "The answer is a framework's stop message, not the model's work."
    if len(answer) <= _MAX_REFUSAL and _REFUSAL.match(answer.replace("’", "'")):
        return "The answer is a refusal."
    if _bare(answer) == _bare(prompt):
        return "The answer only echoes the prompt."
    if _loops(words(answer)):
        return "The answer repeats itself in a loop."
    return None


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'?!. ？。")


def _loops(said: list[str]) -> bool:
    phrases = list(zip(*(said[start:] for start in range(_PHRASE_WORDS)), strict=False))
    return len(phrases) >= _MIN_PHRASES and len(set(phrases)) < _MIN_DISTINCT_SHARE * len(phrases)
