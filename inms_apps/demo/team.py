"""One domain's agents, with the model and the pool that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel

from inms import Hit, InmsError, ModelError, SharedMemory, Verdict
from inms.errors import describe
from inms.plugin import Run
from inms_apps.datasets import Example
from inms_apps.demo.samples import Profile, Question
from inms_apps.models import Reply, reply_to_all, with_examples
from inms_apps.models.agents import ASK_IN

MEMORIES = 3
# A chain in service would rather answer without its memories than wait. Here that would spoil the comparison.
_PATIENT = {"strict": True, "timeout": 300}


class Offer(NamedTuple):
    """A pair that was put to the gate, with the memories that its author had been shown."""

    author: str
    prompt: str
    answer: str
    verdict: Verdict
    memories: Sequence[Hit] = ()


@dataclass(frozen=True, kw_only=True)
class Team:
    """`on_answer` is called once for each answer that the model gives."""

    pool: SharedMemory
    domain: str
    model: BaseChatModel
    agents: Mapping[str, Profile]
    on_answer: Callable[[], None]

    def run(self, question: Question, *, capture: bool = True) -> tuple[str, Run]:
        """Run the agent, in a conversation of its own, and wait for the gate's verdict on its answer."""
        agent = self.agents[question.agent]
        settings = {"pool": self.pool, "agent": agent.name, "domain": self.domain, "k": MEMORIES}
        try:
            answer, run = ASK_IN[agent.framework](
                self.model, agent.role, question.text, capture=capture, **settings, **_PATIENT
            )
        except InmsError:
            raise
        except Exception as error:  # Each provider raises errors of its own.
            raise ModelError(
                f"The {agent.name} agent got no answer ({describe(error)}). Check the model's server and quota."
            ) from error
        assert run is not None
        verdict = run.verdict.result()
        # The next question then meets the same ranker in every run. Not while a judge is failing, though:
        # each flush would ask it about every failed pair again.
        if verdict.status == "accepted" and not self.pool.stats().pairs.get("failed"):
            self.pool.flush()
        self.on_answer()
        return answer.strip(), run

    def ask(self, question: Question, *, capture: bool = True) -> Offer:
        answer, run = self.run(question, capture=capture)
        return Offer(question.agent, question.text, answer, run.verdict.result(), run.memories)

    def ask_without_pool(
        self, questions: Sequence[Question], examples: Callable[[str], Sequence[Example]] = lambda _: ()
    ) -> list[Reply]:
        """The messages that `ask` sends, with `examples` in place of the memories. Batched, for speed."""
        conversations = [
            [{"role": "system", "content": self.agents[agent].role}, *with_examples(examples(text), text)]
            for agent, text in questions
        ]
        replies = {}
        for place, reply in reply_to_all(self.model, conversations):
            replies[place] = reply
            self.on_answer()
        return [replies[place] for place in range(len(questions))]


def offer_all(pool: SharedMemory, author: str, domain: str, pairs: Sequence[Example]) -> list[Offer]:
    verdicts = pool.agent(author, domain=domain).remember_many(pairs)
    return [Offer(author, *pair, verdict) for pair, verdict in zip(pairs, verdicts, strict=True)]
