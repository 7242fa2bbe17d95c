"""Rubrics: criteria worth 100 points in all, and which domain uses which."""

import math
import re
import reprlib
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

from inms.errors import SettingsError


class Criterion(NamedTuple):
    name: str
    points: float
    description: str


Rubric: TypeAlias = tuple[Criterion, ...]


def criterion_key(name: str) -> str:
    """Normalise a name, since a judge may write "Teaching value" for `teaching_value`."""
    return re.sub(r"[\W_]+", "", name.casefold())


class Rubrics:
    def __init__(self, chosen: Mapping[str, str | Mapping[str, Any]]) -> None:
        """`chosen` gives a domain its own criteria, or the name of a built-in rubric."""
        data = tomllib.loads(files("inms.ingest.judges").joinpath("rubrics.toml").read_text("utf-8"))
        built_in = {name: _parse(name, criteria) for name, criteria in data.items()}
        self._by_domain = dict(built_in)
        self._chosen = frozenset(chosen)
        for domain, choice in chosen.items():
            if isinstance(choice, str) and choice not in built_in:
                raise SettingsError(
                    f"The domain {domain!r} asks for the rubric {choice!r}. "
                    f"Name one of {', '.join(built_in)}, or give the criteria."
                )
            self._by_domain[domain] = built_in[choice] if isinstance(choice, str) else _parse(domain, choice)

    def of(self, domain: str) -> Rubric:
        return self._by_domain.get(domain, self._by_domain["general"])

    def is_chosen(self, domain: str) -> bool:
        """Whether the user set the rubric that this domain uses."""
        return (domain if domain in self._by_domain else "general") in self._chosen


def _parse(domain: str, criteria: Mapping[str, Any]) -> Rubric:
    rubric = tuple(_criterion(domain, name, value) for name, value in criteria.items())
    total = sum(criterion.points for criterion in rubric)
    if not math.isclose(total, 100):
        raise SettingsError(
            f"The points of the rubric for {domain!r} sum to {total:g}. Change them so that they sum to 100."
        )
    if len({criterion_key(name) for name in criteria} - {"", "reason"}) < len(rubric):
        raise SettingsError(
            f"The criteria of the rubric for {domain!r} are {list(criteria)}. "
            "Give each a different name, other than 'reason'."
        )
    return rubric


def _criterion(domain: str, name: str, value: object) -> Criterion:
    match value if isinstance(value, Mapping) else {"points": value}:
        case {"points": int(points) | float(points), **rest} if points > 0 and set(rest) <= {"description"}:
            return Criterion(name, points, str(rest.get("description", "")))
    raise SettingsError(
        f"The criterion {name!r} of the rubric for {domain!r} is {reprlib.repr(value)}. "
        'Give its points, above 0, or {"points": 40, "description": "..."}.'
    )
