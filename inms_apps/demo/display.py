"""What the demo prints. Whatever a model or a file wrote passes through `plain`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from inms_apps.demo.helpdesk import CORRECTOR, Attempt, Correction
from inms_apps.demo.samples import Profile
from inms_apps.demo.team import Offer
from inms_apps.demo.trial import NO_MEMORY, RANDOM_PAIRS, SHARED_MEMORY, Exam, Results
from inms_apps.evaluation import statistics
from inms_apps.models import Reply
from inms_apps.terminal import excerpt, printable

_MOST_REFUSALS = 12


def plain(text: str, style: str = "") -> Text:
    """Rich reads no markup in a `Text`, but it does pass escape codes on."""
    return Text(printable(text), style)


class Display:
    def __init__(self, console: Console, agents: Mapping[str, Profile]) -> None:
        self._console = console
        self._agents = agents

    def say(self, text: str, style: str = "") -> None:
        self._console.print(plain(text, style))

    def introduce(self, domain: str, model: str, seed: Sequence[Offer]) -> None:
        self.say(f"The agents of {domain}: {', '.join(map(self._name, self._agents))}", "bold")
        self.say(f"Model: {model}")
        if seed:
            self.say(f"Seed pairs: {_tally(seed)}")

    def before_corrections(self, attempts: Sequence[Attempt]) -> None:
        self._heading(
            "1. The agents must turn staff requests into the firm's commands, which they do not know."
        )
        table = _table("Agent", "Request", "Answer", "Grade")
        for attempt in attempts:
            table.add_row(*_graded(attempt))
        self._console.print(table)

    def corrections(self, agent: str, corrections: Sequence[Correction]) -> None:
        self._heading(f"2. {CORRECTOR} corrects the {agent} agent, and no other, with pool.correct.")
        table = _table("Request", "Correction", "Verdict")
        for attempt, verdict in corrections:
            outcome = (
                verdict.status if verdict.status == "accepted" else f"{verdict.status}. {verdict.reason}"
            )
            table.add_row(*map(plain, (attempt.request.text, attempt.request.command, outcome)))
        self._console.print(table if corrections else "It made no mistake.")

    def after_corrections(self, before: Sequence[Attempt], after: Sequence[Attempt]) -> None:
        self._heading("3. The other agents try again. The pool has never stored these requests.")
        table = _table(
            "Agent", "Request", "Answer", "Grade", "Memories shown (verification)", show_lines=True
        )
        for attempt in after:
            shown = "\n".join(f"{excerpt(hit.answer)} ({hit.verification})" for hit in attempt.memories)
            table.add_row(*_graded(attempt), plain(shown or "none"))
        self._console.print(table)
        self.say(
            f"The agents that nobody corrected got {_right(before)} right before, and {_right(after)} after.",
            "bold",
        )

    def compare(self, alone: Reply, shared: Offer, reference: str | None = None) -> None:
        self._heading(f"{self._name(shared.author)}: {shared.prompt}")
        table = Table(box=box.SQUARE, expand=True)
        for title in ("Without memory", "With shared memory"):
            table.add_column(title, ratio=1, overflow="fold")
        table.add_row(plain(alone.text + (" [cut off]" if alone.cut_off else "")), plain(shared.answer))
        self._console.print(table)
        for hit in shared.memories:
            by_agent = hit.author in self._agents
            self.say(f"  Recalled from {hit.author}: {excerpt(hit.prompt)}", "green" if by_agent else "dim")
        if reference is None:
            self.say(f"  Gate: {shared.verdict.status}. {shared.verdict.reason}")
        else:
            self.say(f"  Reference: {reference}")

    def teaching(self, offers: Sequence[Offer]) -> None:
        self._heading("Who taught whom")
        lessons = Counter((hit.author, offer.author) for offer in offers for hit in offer.memories)
        between_agents = {pair for pair in lessons if pair[0] in self._agents and pair[0] != pair[1]}
        table = _table("Teacher", "Learner", "Memories shown")
        for pair in sorted(lessons, key=lambda pair: (pair not in between_agents, pair)):
            teacher, learner = map(self._name, pair)
            cells = teacher, "itself" if teacher == learner else learner, str(lessons[pair])
            table.add_row(*map(plain, cells), style="green" if pair in between_agents else None)
        self._console.print(table)
        if not between_agents:
            self.say(
                "No agent recalled another's answer in this run. Unchecked answers rank below seed pairs."
            )

    def gate(self, own: Sequence[Offer], others: Sequence[Offer]) -> None:
        self._heading("What the gate refused")
        self.say(f"The agents' answers: {_tally(own)}")
        # A duplicate is in the pool already.
        refused = [o for o in (*own, *others) if o.verdict.status not in ("accepted", "duplicate")]
        table = _table("From", "Question", "Answer", "Why", show_lines=True)
        for author, prompt, answer, verdict, _ in refused[:_MOST_REFUSALS]:
            why = f"{verdict.status.capitalize()}. {verdict.reason}"
            table.add_row(*map(plain, (author, excerpt(prompt), excerpt(answer), why)))
        self._console.print(table if refused else "Nothing was refused.")
        if len(refused) > _MOST_REFUSALS:
            self.say(f"And {len(refused) - _MOST_REFUSALS} more.")

    def scores(self, exam: Exam, results: Results, max_tokens: int) -> None:
        self._heading(
            f"Token F1 on {len(exam.questions)} test questions, at most {max_tokens} tokens an answer"
        )
        table = _table("", "Token F1", "95% interval", "Words an answer")
        for arm, scores in results.scores.items():
            words = fmean(len(answer.split()) for answer in results.answers[arm])
            table.add_row(arm, f"{100 * fmean(scores):.1f}", _interval(scores), f"{words:.0f}")
        self._console.print(table)
        shared, alone, at_random = (results.scores[arm] for arm in (SHARED_MEMORY, NO_MEMORY, RANDOM_PAIRS))
        if any(alone):
            self.say(f"Shared memory scores {fmean(shared) / fmean(alone):.2f} times what no memory does.")
        gains = [ours - theirs for ours, theirs in zip(shared, at_random, strict=True)]
        self.say(f"Against random pairs: {100 * fmean(gains):+.1f} (95% interval: {_interval(gains)}).")
        if exam.left_out:
            self.say(f"Test questions left out, as the pool was given the same question: {exam.left_out}.")

    def _heading(self, text: str) -> None:
        self.say(f"\n{text}", "bold")

    def _name(self, author: str) -> str:
        return f"{author} ({self._agents[author].framework})" if author in self._agents else author


def _table(*titles: str, show_lines: bool = False) -> Table:
    return Table(*(Column(title, overflow="fold") for title in titles), box=box.SQUARE, show_lines=show_lines)


def _graded(attempt: Attempt) -> list[Text]:
    agent, request, _ = attempt.request
    grade = plain("right", "green") if attempt.right else plain("wrong", "red")
    return [plain(agent), plain(request), plain(attempt.answer), grade]


def _right(attempts: Sequence[Attempt]) -> str:
    return f"{sum(attempt.right for attempt in attempts)} of {len(attempts)}"


def _tally(offers: Iterable[Offer]) -> str:
    counts = Counter(offer.verdict.status for offer in offers)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common()) or "none"


def _interval(scores: Sequence[float]) -> str:
    estimate = statistics.mean(scores)
    if estimate is None or estimate.n < statistics.FEWEST_FOR_A_VERDICT:
        return "too few to tell"
    return f"{100 * estimate.low:.1f} to {100 * estimate.high:.1f}"
