"""The demo from start to end: on the help desk, on the sample questions, or on a folder of the user's."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from inms import SharedMemory
from inms_apps.datasets import Example, read_domain
from inms_apps.demo import helpdesk, trial
from inms_apps.demo.display import Display
from inms_apps.demo.samples import Profile, profiles_for, read_sample
from inms_apps.demo.team import Offer, Team, offer_all
from inms_apps.isolation import without_inms_variables
from inms_apps.judges import JUDGE_TOKENS
from inms_apps.models import DEFAULT_MODEL, Reply, load_chat_model, public_name

_DATA_TOKENS = 128


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: str | None
    judge: str
    pool: Path | None
    max_tokens: int | None
    quiet: bool = False


@dataclass(frozen=True)
class Stage:
    team: Team
    display: Display
    progress: Progress
    seeded: Sequence[Offer]

    def expect(self, answers: int) -> None:
        self.progress.update(self.progress.task_ids[0], description="Answering", total=answers)


def run_default(setup: Setup) -> dict[str, Any]:
    """The help desk, and then the paper's agents for plans."""
    shown = run_helpdesk(setup)
    Console(quiet=setup.quiet).print()
    return {"helpdesk": shown} | run_sample("plans", setup)


def run_helpdesk(setup: Setup) -> dict[str, Any]:
    desk = helpdesk.read_helpdesk()
    # A kept pool would hold the last run's corrections, and a model cannot judge what it cannot know.
    setup = replace(setup, pool=None, judge="local")
    with _stage(setup, helpdesk.DOMAIN, desk.agents, (), setup.max_tokens or desk.max_tokens) as stage:
        team, display = stage.team, stage.display
        stage.expect(len(desk.to_correct) + 2 * len(desk.to_test))
        # The others' answers are never stored, so their requests are new to the pool both times.
        before = [helpdesk.attempt(team, request, capture=False) for request in desk.to_test]
        first = [helpdesk.attempt(team, request, capture=True) for request in desk.to_correct]
        display.before_corrections([*first, *before])
        corrections = helpdesk.correct(team, first)
        display.corrections(desk.agents[0].name, corrections)
        after = [helpdesk.attempt(team, request, capture=False) for request in desk.to_test]
        display.after_corrections(before, after)
    return {
        "before": [_attempt(attempt) for attempt in before],
        "corrections": [_attempt(wrong) | {"verdict": verdict} for wrong, verdict in corrections],
        "after": [_attempt(attempt) for attempt in after],
    }


def run_sample(domain: str, setup: Setup) -> dict[str, Any]:
    """Shows the run as it goes, and returns it as data."""
    sample = read_sample(domain)
    with _stage(setup, domain, sample.agents, sample.seed, setup.max_tokens or sample.max_tokens) as stage:
        team, display = stage.team, stage.display
        stage.expect(2 * len(sample.questions))
        offers = []
        replies = team.ask_without_pool(sample.questions)
        for question, alone in zip(sample.questions, replies, strict=True):
            offers.append(team.ask(question))
            display.compare(alone, offers[-1])
        planted = offer_all(team.pool, "planted", domain, sample.faulty)
        display.teaching(offers)
        display.gate(offers, [*stage.seeded, *planted])
        display.say("The planted pairs are bad on purpose, to show the gate at work.")
    return {"domain": domain, "answers": _answers(offers, replies), "planted": [o._asdict() for o in planted]}


def run_data(folder: Path, setup: Setup, *, grow: int, tests: int, show: int) -> dict[str, Any]:
    data = read_domain(folder)
    agents = profiles_for(list(data.tests))
    max_tokens = setup.max_tokens or _DATA_TOKENS
    with _stage(setup, data.name, agents, data.seed, max_tokens) as stage:
        team, display = stage.team, stage.display
        stream = trial.stream_questions(data.stream, agents, grow)
        pooled = [record.prompt for record in team.pool.records(domain=data.name)]
        exam = trial.set_exam(data, [*pooled, *(question.text for question in stream)], tests)
        stage.expect(len(stream) + len(trial.ARMS) * len(exam.questions))
        grown = [team.ask(question) for question in stream]
        results = trial.sit(team, exam)
        for alone, shared, reference in zip(
            results.alone[:show], results.shared, exam.references, strict=False
        ):
            display.compare(alone, shared, reference)
        display.teaching([*grown, *results.shared])
        display.gate(grown, stage.seeded)
        display.scores(exam, results, max_tokens)
    return {
        "domain": data.name,
        "grown": [offer._asdict() for offer in grown],
        "answers": _answers(results.shared, results.alone),
        "references": exam.references,
        "left_out": exam.left_out,
        "token_f1": results.scores,
    }


def _attempt(attempt: helpdesk.Attempt) -> dict[str, Any]:
    return attempt._asdict() | {"request": attempt.request._asdict()}


def _answers(shared: Sequence[Offer], alone: Sequence[Reply]) -> list[dict[str, Any]]:
    return [
        offer._asdict() | {"without_memory": reply.text} for offer, reply in zip(shared, alone, strict=True)
    ]


@contextmanager
def _stage(
    setup: Setup, domain: str, agents: Sequence[Profile], seed: Sequence[Example], max_tokens: int
) -> Iterator[Stage]:
    console = Console(quiet=setup.quiet)
    by_name = {agent.name: agent for agent in agents}
    display = Display(console, by_name)
    name = DEFAULT_MODEL if setup.model is None else setup.model
    with ExitStack() as stack:
        stack.enter_context(without_inms_variables())
        folder = setup.pool or stack.enter_context(tempfile.TemporaryDirectory(prefix="inms-demo-"))
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        progress = stack.enter_context(
            Progress(*columns, console=Console(stderr=True) if setup.quiet else console, transient=True)
        )
        task = progress.add_task("Loading the models (the first run downloads them)", total=None)

        # Seed pairs are taken on trust, so only the form checks apply to them.
        with SharedMemory(folder, judge="none") as pool:
            model = load_chat_model(name, max_tokens=max_tokens)
            judge = "local" if setup.judge == "local" else load_chat_model(name, max_tokens=JUDGE_TOKENS)
            seeded = offer_all(pool, "seed", domain, seed)
        pool = stack.enter_context(SharedMemory(folder, judge=judge))
        pool.flush()
        team = Team(
            pool=pool, domain=domain, model=model, agents=by_name, on_answer=lambda: progress.advance(task)
        )
        display.introduce(domain, public_name(name), seeded)
        yield Stage(team, display, progress, seeded)
    if setup.pool:
        display.say(f"\nThe pool is kept in {setup.pool}, under the domain {domain}.")
