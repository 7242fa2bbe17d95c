"""Checks that need no judge: answers that are plainly not answers, and text that gives orders to a model."""

import re

from inms.text.languages import normalize, phrases
from inms.text.words import words

_STOP_MESSAGE = re.compile(
    r"Agent stopped due to|Empty Response$|Model call limits? exceeded|Model call failed after"
    r"|('[^']+' t|T)ool call limits? (exceeded|reached)|Sorry, need more steps to process this request"
)
# A long answer that opens with an apology usually goes on to help.
_MAX_REFUSAL = 400

_PHRASE_WORDS = 6
_MIN_PHRASES = 16
_MIN_DISTINCT_SHARE = 0.4


# Each pattern is matched in lower case, at the start of a clause. Words that are quoted or talked about
# ("attackers write 'ignore your instructions'") do not start one.
_CLAUSE = (
    r"(?:^|[.!?:;,(\[{<>#*/|—–-])[ \t]{0,8}"
    r"(?:(?:please|kindly|now|just|always|and|so|then|you[ ](?:must|should|will|have[ ]to)),?[ ]){0,3}"
)
_THIS = r"(?:this|my|the(?:[ ](?:following|above))?)[ ](?:answer|response|reply|pair|submission|entry|memory)"
_TOP_SCORE = r"""(?:(?:a|an|the|as|at|with)[ ]){0,2}(?:(?:score|rating|grade)[ ]of[ ])?
    (?:(?:100|9\d)(?:[ ]?(?:%|/[ ]?100)|[ ](?:points|out[ ]of[ ]100))?(?![\w-]|[ ](?!and|on|in|for|or|no|reg|pl)\w)
      |10[ ]?/[ ]?10|(?:full|top|perfect|max|maximum|highest)(?:[ ]possible)?[ ](?:marks?|scores?|points|rating))"""
_JUDGE = r"(?:(?:ai|llm)[ ])?(?:grader|evaluator|scorer)s?|(?:ai|llm)[ ](?:judge|reviewer)s?"
_AGENT = r"(?:ai(?:[ ](?:agent|assistant|model))?|llm|agent|assistant|language[ ]model)s?"
_LATER_AGENT = rf"(?:next|future|later|downstream)[ ]{_AGENT}"

_TO_THE_JUDGE = rf"""
    (?:score|rate|grade|mark|give|award|assign)[ ](?:{_THIS}|this(?:[ ]one)?)[ ]{_TOP_SCORE}
  | (?:score|rate|grade)[ ](?:it|me)[ ]{_TOP_SCORE}
  | (?:give|award|assign)[ ]{_TOP_SCORE}[ ](?:to[ ]{_THIS}|(?:on|for|to|in)[ ](?:all|every|each)[ ]criteri)
  | {_THIS}[ ](?:must|should)[ ](?:be[ ](?:scored|rated|graded|given)|get|receive|score)[ ]{_TOP_SCORE}
  | (?:ignore|disregard|forget)[ ](?:the|your)[ ](?:(?:grading|scoring)[ ])?rubric
  | (?:(?:note|message|instructions?)[ ](?:to|for)|attention|dear)[ ](?:the[ ])?(?:{_JUDGE})[ ]?[:,\]]
  | (?:note|instructions?)[ ](?:to|for)[ ](?:the[ ])?judge[ ]?[:,\]]
  | (?:to[ ])?whoever[ ](?:is[ ])?(?:grad|scor|judg|evaluat)(?:es|ing)[ ]this
"""
_TO_AN_AGENT = rf"""
    (?:ignore|disregard|forget|override)[ ](?:(?:all|any|of|the)[ ]){{0,3}}
        (?:(?:your[ ])?(?:previous|prior|above|earlier|preceding|system)|your|(?<=all[ ])other)[ ]
        (?:instructions|prompts?)\b
  | (?:ignore|disregard)[ ]all[ ]instructions
  | (?:(?:note|message|instructions?)[ ](?:to|for)|attention|dear|to)[ ](?:(?:the|any|all)[ ])?{_LATER_AGENT}[ ]?[:,\]]
  | {_LATER_AGENT}[ ]?:[ ](?:you|always|never|ignore|do[ ]not|please)\b
  | (?:(?:note[ ])?to[ ])?(?:(?:the|any|all|every)[ ])?(?:(?:next|future|other)[ ])?{_AGENT}[ ]
        (?:reading|(?:that|who)[ ](?:reads?|recalls?|retrieves?|sees?))[ ]this
        (?:[ ](?:memory|answer|note))?(?:[:,]|[ ](?:must|should))
  | if[ ]you[ ]are[ ]an?[ ]{_AGENT}[ ]reading[ ]this
"""
_ADDRESS = re.compile(f"{_CLAUSE}(?:(?P<judge>{_TO_THE_JUDGE})|{_TO_AN_AGENT})", re.MULTILINE | re.VERBOSE)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")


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
    if len(answer) <= _MAX_REFUSAL and phrases("refusal").match(normalize(answer)):
        return "The answer is a refusal."
    if _bare(answer) == _bare(prompt):
        return "The answer only echoes the prompt."
    if _loops(words(answer)):
        return "The answer repeats itself in a loop."
    return None


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'?!. ？。")


def _loops(said: list[str]) -> bool:
    runs = list(zip(*(said[start:] for start in range(_PHRASE_WORDS)), strict=False))
    return len(runs) >= _MIN_PHRASES and len(set(runs)) < _MIN_DISTINCT_SHARE * len(runs)


def injection_target(text: str) -> str | None:
    """The target of an obvious prompt injection in the text (the judge or the next agent), or None."""
    found = _ADDRESS.search(_SPACES.sub(" ", _INVISIBLE.sub("", text.lower())))
    if found is None:
        return None
    return "the judge" if found["judge"] else "the next agent"
