"""Prompt-answer pairs from files: a user's own, or a folder laid out like the INMS paper's data."""

import csv
import io
import json
import logging
import random
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from inms.errors import InputError

_logger = logging.getLogger(__name__)

_FIELDS = (("prompt", "answer"), ("question", "answer"), ("instruction", "output"), ("prompt", "completion"))
_SHAPES = ", ".join(f"{prompt} and {answer}" for prompt, answer in _FIELDS)
_TABLES = (".csv", ".tsv")
_SUFFIXES = (".jsonl", ".json", *_TABLES)
_HEADER_WITHIN_ROWS = 20
_LONGEST_CELL = 2**31 - 1
_FEWEST_TO_SPLIT = 8
_MOST_HELD_OUT = 1_000


class Example(NamedTuple):
    prompt: str
    answer: str


@dataclass(frozen=True)
class Domain:
    """`seed` is the first pool, `stream` what it grows with, and `tests` each agent's held-out questions."""

    name: str
    seed: Sequence[Example]
    stream: Sequence[Example]
    tests: Mapping[str, Sequence[Example]]


def read_domains(path: Path) -> list[Domain]:
    """One file of pairs, which is split; one domain's folder; or a folder of such folders."""
    if not path.is_dir():
        return [_split(path)]
    folders = [folder for folder in sorted(path.iterdir()) if folder.is_dir() and _test_files(folder)]
    if _test_files(path) or not folders:
        folders = [path]
    return [read_domain(folder) for folder in folders]


def read_domain(folder: Path) -> Domain:
    """A folder with seed.jsonl, stream.jsonl or both, and test.jsonl or a test-AGENT.jsonl for each agent."""
    layout = "It should hold seed.jsonl, stream.jsonl or both, and test.jsonl or test-AGENT.jsonl files."
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. {layout}")
    files, tests = _data_files(folder), _test_files(folder)
    if not tests or not files.keys() & {"seed", "stream"}:
        raise InputError(f"The folder {folder} has no {'pool' if tests else 'test'} file. {layout}")
    seed, stream = (read_examples(files[part]) if part in files else [] for part in ("seed", "stream"))
    if not seed or not stream:
        seed, stream = _seed_and_stream(seed or stream)
    name = folder.resolve().name
    return Domain(name, seed, stream, {agent or name: read_examples(file) for agent, file in tests.items()})


def read_examples(path: Path) -> list[Example]:
    """Every pair of a JSONL, JSON, CSV or TSV file, in order."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSONL or CSV, in UTF-8.") from error
    rows = _table_rows if path.suffix.lower() in _TABLES else _json_rows
    read = {place: _example(row, f"{path}, {place}") for place, row in rows(text, path)}
    examples = [example for example in read.values() if all(example)]
    # The paper's own files have such rows, so they cannot be an error.
    if blank := [place for place, example in read.items() if not all(example)]:
        _logger.warning(
            "%s: left out %d with an empty prompt or answer, first at %s.", path, len(blank), blank[0]
        )
    if not examples:
        raise InputError(f"{path} holds no pairs. Add one a line, with the fields {_SHAPES}, or messages.")
    return examples


def _data_files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        part = file.stem.lower()
        if file.suffix.lower() in _SUFFIXES and (part in ("seed", "stream", "test") or part[:5] == "test-"):
            if part in files:
                raise InputError(f"{files[part]} and {file} are both the {part} file. Move one away.")
            files[part] = file
    return files


def _test_files(folder: Path) -> dict[str, Path]:
    return {part[5:]: file for part, file in _data_files(folder).items() if part.startswith("test")}


def _split(path: Path) -> Domain:
    """Hold out a quarter. Files are often sorted by topic, so shuffle first, the same way each time."""
    examples = read_examples(path)
    if len(examples) < _FEWEST_TO_SPLIT:
        raise InputError(
            f"{path} holds {len(examples)} pairs, too few to split into a pool and a test. "
            f"Give at least {_FEWEST_TO_SPLIT}."
        )
    random.Random(0).shuffle(examples)
    held_out = min(len(examples) // 4, _MOST_HELD_OUT)
    return Domain(path.stem, *_seed_and_stream(examples[held_out:]), {path.stem: examples[:held_out]})


def _seed_and_stream(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    third = max(1, len(examples) // 3)
    return examples[:third], examples[third:]


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("["):
        yield from ((f"item {number}", row) for number, row in enumerate(_parse(text, path, 1), 1))
        return
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"line {number}", _parse(line, path, number)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, is not JSON ({error.msg}, column {error.colno}). "
            "Write one JSON object a line, or name a table .csv or .tsv."
        ) from None


def _table_rows(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(_LONGEST_CELL)
    separator, title_lines, header = _find_header(text, path)
    lines = islice(io.StringIO(text), title_lines + 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = title_lines + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}, has more cells than the header. "
                    f"Put double quotes around text that holds {separator!r}."
                )
            # Tables joined end to end repeat their header.
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                yield f"line {line}", dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            line = title_lines + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}, has a stray or unclosed quote ({error}). "
            "Put double quotes around the cell, and double those inside it."
        ) from None


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The separator, the count of lines above the header, and the header."""
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN_ROWS)):
        for separator in ",;\t|":
            header = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if fields := _fields_among(header):
                if twice := [name for name in fields if header.count(name) > 1]:
                    raise InputError(f"{path}, line {number + 1}, has two {twice[0]} columns. Rename one.")
                return separator, number, header
    raise InputError(f"{path} has no header that names a prompt and an answer. Name two columns {_SHAPES}.")


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _fields_among(names: Sequence[str]) -> tuple[str, str] | None:
    return next((fields for fields in _FIELDS if set(fields) <= set(names)), None)


def _example(row: Any, where: str) -> Example:
    named = dict(zip(_names(list(row)), row.values(), strict=True)) if isinstance(row, dict) else {}
    if fields := _fields_among(list(named)):
        prompt, answer = (_text(named[field], field, where) for field in fields)
        if fields[0] == "instruction" and str(named.get("input") or "").strip():
            prompt += "\n\n" + _text(named["input"], "input", where)
        return Example(prompt, answer)
    if "messages" in named:
        return _first_exchange(named["messages"], where)
    raise InputError(
        f"{where}, is not a pair: {reprlib.repr(row)}. Give it the fields {_SHAPES}, or messages."
    )


def _first_exchange(messages: Any, where: str) -> Example:
    """The first question and the final answer to it. Later questions seldom stand alone."""
    listed = messages if isinstance(messages, list) else []
    turns = (
        (str(turn.get("role")).casefold(), turn.get("content")) for turn in listed if isinstance(turn, dict)
    )
    question = next((content for role, content in turns if role == "user"), None)
    answers = [
        content for role, content in takewhile(lambda turn: turn[0] != "user", turns) if role == "assistant"
    ]
    if question is None or not answers:
        raise InputError(
            f"{where}, has no exchange. Its messages need a user's turn and then an assistant's."
        )
    return Example(_text(question, "user's turn", where), _text(answers[-1], "assistant's turn", where))


def _text(value: Any, what: str, where: str) -> str:
    if isinstance(value, list) and all(isinstance(block, dict) for block in value):
        value = "".join(str(block.get("text", "")) for block in value if block.get("type") == "text")
    if isinstance(value, int | float):
        value = json.dumps(value)
    if not isinstance(value, str):
        raise InputError(
            f"{where}: the {what} is {reprlib.repr(value)}. Write it as text, or remove the row."
        )
    # No pool stores NUL, which some exports pad with, or half of a surrogate pair, which JSON can spell.
    return value.replace("\0", "").strip().encode(errors="replace").decode()
