"""Agents get a task wrong, one of them is corrected, and the others are asked again."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from inms import Hit, Verdict
from inms_apps.demo.samples import Profile, Question
from inms_apps.demo.team import Team

DOMAIN = "helpdesk"
CORRECTOR = "Maria"


class Request(NamedTuple):
    agent: str
    text: str
    command: str


class Attempt(NamedTuple):
    request: Request
    answer: str
    right: bool
    memories: Sequence[Hit]
    run_id: str


class Correction(NamedTuple):
    attempt: Attempt
    verdict: Verdict


@dataclass(frozen=True)
class Helpdesk:
    """`to_correct` holds the first agent's requests, and `to_test` those of the others."""

    agents: Sequence[Profile]
    to_correct: Sequence[Request]
    to_test: Sequence[Request]
    max_tokens: int


def read_helpdesk() -> Helpdesk:
    data = tomllib.loads(files("inms_apps.demo").joinpath("domains", f"{DOMAIN}.toml").read_text("utf-8"))
    agents = [Profile(name, framework, data["role"]) for name, framework in data["agents"]]
    requests = [Request(*request) for request in data["requests"]]
    return Helpdesk(
        agents=agents,
        to_correct=[request for request in requests if request.agent == agents[0].name],
        to_test=[request for request in requests if request.agent != agents[0].name],
        max_tokens=data["max_tokens"],
    )


def attempt(team: Team, request: Request, *, capture: bool) -> Attempt:
    answer, run = team.run(Question(request.agent, request.text), capture=capture)
    return Attempt(request, answer, answer == request.command, run.memories, run.id)


def correct(team: Team, attempts: Sequence[Attempt]) -> list[Correction]:
    corrections = [
        Correction(wrong, team.pool.correct(wrong.run_id, wrong.request.command, by=CORRECTOR))
        for wrong in attempts
        if not wrong.right
    ]
    team.pool.flush()
    return corrections
