"""Matches answers to questions when the user's own code calls `put` and `get`, with no engine or agent."""

from typing import NamedTuple

from llama_index.core.base.llms.types import ChatMessage

from inms.plugin import reasons
from llamaindex_inms.calls import Call, latest_reply
from llamaindex_inms.messages import awaits_answer_to, is_answer
from llamaindex_inms.replies import Reply
from llamaindex_inms.sources import Sources, loose_sources, open_manual_turns


class _Turn(NamedTuple):
    """A call that awaits its answer, with the model reply and the work that came before its question."""

    call: Call
    reply_before: Reply | None
    sources_before: tuple[Sources, ...]


class ManualTurns:
    def __init__(self) -> None:
        # By conversation.
        self._open: dict[str, _Turn] = {}

    def open_call(self, conversation: str, history: list[ChatMessage], *, start: bool) -> Call | None:
        """The call that awaits an answer. With `start`, a new question at the end of the history gets one."""
        call = turn.call if (turn := self._open.get(conversation)) else None
        if start and not (call and call.question and awaits_answer_to(history, call.question.text)):
            self.abandon(conversation)
            call = Call("manual")
            call.read_question(history)
            self._open[conversation] = _Turn(call, latest_reply.get(), loose_sources.get())
            open_manual_turns.add(call)
        return call

    def put(self, conversation: str, history: list[ChatMessage], message: ChatMessage) -> Call | None:
        """Record a message. Returns the call that it answers, if any."""
        if message.role == "user" and (call := self.open_call(conversation, [*history, message], start=True)):
            call.read_question([message])
            if history and history[-1].role == "user" and history[-1].content != message.content:
                # With two questions open, the next answer may be to either.
                call.skip_reason = reasons.UNCLEAR
        if not is_answer(message) or conversation not in self._open:
            return None
        answered, reply_before, sources_before = self._open.pop(conversation)
        open_manual_turns.discard(answered)
        answered.sources.note_history(history)
        answered.sources.inner += [each for each in loose_sources.get() if each not in sources_before]
        if answered.sources.outer:
            # Within another call, the work since the question was recorded there.
            answered.sources.inner.append(answered.sources.outer)
        if (reply := latest_reply.get()) and reply is not reply_before:
            answered.reply = reply
        return answered

    def abandon(self, conversation: str) -> None:
        if conversation in self._open:
            self._open.pop(conversation).call.skip(reasons.NO_ANSWER)
