"""Replaces a user's values by placeholders, so that how a question was handled can be shared without them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from inms.ingest.personal_data.details import Detail
from inms.text.comparison import content_words
from inms.text.words import words
from inms.trajectories.steps import Step, ToolCall, Trajectory, from_turns, reports_error

_CALL = re.compile(r"\s*([\w.-]+)\((.*)\)\s*")
_WITH_A_DIGIT = re.compile(r"(?<![\w<])[$€£]?[^\W\d]*\d(?:[\w.,:/-]*\w)?(?![\w>])")
_CAPITALISED = re.compile(r"(?<=[\w,;:] )[A-ZÀ-Þ]\w+")
_NOTHING_FOUND = frozenset(
    content_words("empty error exist found match matches missing nothing result results").words
)
_MAX_DEAD_END_CHARS = 100
_MAX_VALUES = 200


def method_of(question: str, calls: Sequence[ToolCall]) -> tuple[str, str]:
    """A pair that says which tools answered a question."""
    steps, last_result = from_turns([call] for call in calls)
    actions = dict.fromkeys(action_without_values(step.action) for step in steps)
    answer = f"The answer differs from user to user, and must be looked up. It came from: {', then '.join(actions)}"
    return task_without_values(question, steps, last_result), answer


def run_without_values(task: str, run: Trajectory) -> Trajectory:
    return replace(
        run, steps=steps_without_values(task, run.steps), outcome="<answer>" if run.outcome else ""
    )


def steps_without_values(task: str, steps: Sequence[Step]) -> tuple[Step, ...]:
    actions = ["", *(step.action for step in steps)]
    return tuple(
        Step(result_without_values(step.observation, task, before), action_without_values(step.action))
        for before, step in zip(actions, steps, strict=False)
    )


def action_without_values(action: str) -> str:
    calls = []
    for name, arguments in _calls_in(action):
        named = {key: f"<{key}>" for key in arguments} if isinstance(arguments, dict) else "<arguments>"
        calls.append(f"{name}({json.dumps(named, ensure_ascii=False)})")
    return "\n".join(calls)


def result_without_values(result: str, task: str, action: str) -> str:
    """A dead end, such as "The wiki has no invoices", holds no value and saves the next agent a step. It stays."""
    if not result or _is_dead_end(result, task, action):
        return result
    return "Error: <message>" if reports_error(result) else "<result>"


def task_without_values(task: str, steps: Sequence[Step], last_result: str) -> str:
    """Replaces what was passed to a tool, every number, and each name that a tool returned."""
    placeholders = {
        value.casefold(): f"<{key}>"
        for step in steps
        for _, arguments in _calls_in(step.action)
        for key, value in _values_in(arguments, "value")
        # A search tool is often given the whole question, which would leave nothing to find the method by.
        if 1 < len(value) <= len(task) / 2
    }
    if values := sorted(placeholders, key=len, reverse=True)[:_MAX_VALUES]:
        passed = re.compile(rf"(?<![a-z\d])(?:{'|'.join(map(re.escape, values))})(?![a-z\d])", re.IGNORECASE)
        task = passed.sub(lambda found: placeholders.get(found[0].casefold(), "<value>"), task)
    seen = set(words("\n".join([*(text for step in steps for text in step), last_result])))
    task = _CAPITALISED.sub(lambda name: "<name>" if name[0].casefold() in seen else name[0], task)
    return _WITH_A_DIGIT.sub("<number>", task)


def with_details_replaced(text: str, details: Sequence[Detail]) -> str:
    kept, position = [], 0
    for kind, start, end in sorted(details, key=lambda detail: detail.start):
        kept += [text[position:start], f"<{kind}>"] if start >= position else []
        position = max(position, end)
    return "".join(kept) + text[position:]


def _calls_in(action: str) -> Iterator[tuple[str, object]]:
    """Each tool's name and its arguments. An action that is not written as calls is a verb and the rest."""
    lines = [_CALL.fullmatch(line) for line in action.splitlines()]
    if not all(lines):
        verb, _, rest = action.strip().replace("(", " ").replace("\n", " ").partition(" ")
        yield verb, rest or {}
        return
    for call in filter(None, lines):
        try:
            yield call[1], json.loads(call[2] or "{}")
        except (ValueError, RecursionError):
            yield call[1], call[2]


def _values_in(arguments: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(arguments, dict):
        yield from (found for name, value in arguments.items() for found in _values_in(value, name))
    elif isinstance(arguments, list):
        yield from (found for value in arguments for found in _values_in(value, key))
    else:
        yield key, str(arguments)


def _is_dead_end(result: str, task: str, action: str) -> bool:
    if len(result) > _MAX_DEAD_END_CHARS:
        return False
    said, calls = content_words(result), list(_calls_in(action))
    tools = content_words(" ".join(name for name, _ in calls).replace("_", " ")).words
    passed = content_words(
        " ".join(value for _, arguments in calls for _, value in _values_in(arguments, ""))
    ).words
    says_nothing_found = bool(said.words & _NOTHING_FOUND) or (
        said.negated and bool(tools) and tools <= said.words
    )
    others = said.words - tools - _NOTHING_FOUND - (content_words(task).words - passed)
    opening = content_words(result.split(maxsplit=1)[0] + " 0").words - {"0"} - _NOTHING_FOUND - tools
    return (
        says_nothing_found
        and len(others) <= 1
        and not (said.names_and_numbers or said.words & passed or opening)
    )
