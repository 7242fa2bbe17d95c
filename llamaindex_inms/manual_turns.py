"""Matches answers to questions when the user's own code calls `put` and `get`, with no engine or agent."""

from llama_index.core.base.llms.types import ChatMessage

from inms.plugin import reasons
from llamaindex_inms.calls import Call, latest_reply
from llamaindex_inms.messages import awaits_answer_to, is_answer
from llamaindex_inms.replies import Reply


class ManualTurns:
    def __init__(self) -> None:
        # For each conversation: the call that awaits an answer, and the last model reply before its question.
        self._open: dict[str, tuple[Call, Reply | None]] = {}

    def open_call(self, conversation: str, history: list[ChatMessage], *, start: bool) -> Call | None:
        """The call that awaits an answer. With `start`, a new question at the end of the history gets one."""
        call, _ = self._open.get(conversation, (None, None))
        if start and not (call and call.question and awaits_answer_to(history, call.question.text)):
            self.abandon(conversation)
            call = Call("manual")
            call.read_question(history)
            self._open[conversation] = call, latest_reply.get()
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
        answered, reply_before = self._open.pop(conversation)
        if (reply := latest_reply.get()) and reply is not reply_before:
            answered.reply = reply
        return answered

    def abandon(self, conversation: str) -> None:
        if conversation in self._open:
            self._open.pop(conversation)[0].skip(reasons.NO_ANSWER)
