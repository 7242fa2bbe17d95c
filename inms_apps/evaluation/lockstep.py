"""Runs several agents side by side, so that their model calls go out as one batch."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult

from inms_apps.models import Conversation, Reply

Result = TypeVar("Result")


def in_lockstep(
    jobs: Sequence[Callable[[BaseChatModel], Result]],
    model_name: str,
    reply_to_all: Callable[[Sequence[Conversation]], Sequence[Reply]],
) -> list[tuple[Result, Reply]]:
    """Each job's result, and the reply that it got. A job must call the model that it is given exactly once."""
    asked: dict[int, Conversation] = {}
    replies: list[Reply] = []
    failures: list[BaseException] = []
    # The jobs meet here twice: when all have asked, and when the replies are ready. The model runs on the
    # calling thread, where Ctrl-C reaches it.
    meeting = threading.Barrier(len(jobs) + 1)

    def run(place: int) -> Result:
        def ask(conversation: Conversation) -> Reply:
            asked[place] = conversation
            meeting.wait()
            meeting.wait()
            return replies[place]

        try:
            return jobs[place](RelayedModel(model_name=model_name, ask=ask))
        except BaseException as error:
            failures.append(error)
            meeting.abort()
            raise

    with ThreadPoolExecutor(len(jobs), thread_name_prefix="inms-eval") as threads:
        try:
            running = [threads.submit(run, place) for place in range(len(jobs))]
            meeting.wait()
            replies += reply_to_all([asked[place] for place in range(len(jobs))])
            meeting.wait()
            return [(job.result(), reply) for job, reply in zip(running, replies, strict=True)]
        except threading.BrokenBarrierError:
            raise failures[0] from None
        finally:
            meeting.abort()


class RelayedModel(BaseChatModel):
    model_name: str
    ask: Callable[[Conversation], Reply]

    @property
    def _llm_type(self) -> str:
        return "inms-eval"

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **_: Any
    ) -> ChatResult:
        reply = self.ask(convert_to_openai_messages(messages))
        message = AIMessage(reply.text, response_metadata=reply.metadata() | {"model_name": self.model_name})
        return ChatResult(generations=[ChatGeneration(message=message)])
