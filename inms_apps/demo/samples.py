"""The nine sample agents, with their seed pairs and questions."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from inms_apps.datasets import Example

DOMAINS = ("plans", "logic", "literary")
FRAMEWORKS = ("LangChain", "LlamaIndex")


class Profile(NamedTuple):
    """`role` is the agent's system message."""

    name: str
    framework: str
    role: str


class Question(NamedTuple):
    agent: str
    text: str


@dataclass(frozen=True)
class Sample:
    agents: Sequence[Profile]
    seed: Sequence[Example]
    faulty: Sequence[Example]
    questions: Sequence[Question]
    max_tokens: int


def read_sample(domain: str) -> Sample:
    data = tomllib.loads(files("inms_apps.demo").joinpath("domains", f"{domain}.toml").read_text("utf-8"))
    return Sample(
        agents=[Profile(**agent) for agent in data["agents"]],
        seed=[Example(*pair) for pair in data["seed"]],
        faulty=[Example(*pair) for pair in data["faulty"]],
        questions=[Question(*question) for question in data["questions"]],
        max_tokens=data["max_tokens"],
    )


def profiles_for(names: Sequence[str]) -> list[Profile]:
    """The sample agent of each name, or else a plain one. Plain ones take the frameworks in turn."""
    known = {profile.name: profile for domain in DOMAINS for profile in read_sample(domain).agents}
    return [
        known.get(name, Profile(name, FRAMEWORKS[place % 2], f"You answer questions about {name}."))
        for place, name in enumerate(names)
    ]
