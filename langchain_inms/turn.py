"""One question on its way to an answer: what was seen meanwhile, and whether the two make a pair."""

import copy
from dataclasses import dataclass, field
from typing import Any

from inms import Hit
from inms.plugin import Link, Run, RunSettings, reasons, warn_once
from langchain_inms.messages import as_messages, user_texts
from langchain_inms.reading import Question, Reader, UnclearError


@dataclass(eq=False)
class Turn:
    link: Link
    reader: Reader
    config: dict[str, Any]
    # A turn that only watches gives way to one within it that injects.
    injects: bool = True
    needs_model: bool = False
    inputs: Any = None
    id: str | None = None
    question: Question | None = None
    run: Run | None = None

    # Seen in the runs beneath it, those within tools apart.
    earlier: list[str] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    flaw: str | None = None
    model_flaw: str | None = None
    model_called: bool = False
    model_name: str | None = None
    parsed: Any = None
    given_way: bool = False

    def __post_init__(self) -> None:
        # A bad config raises here, before the model is paid for.
        self.settings: RunSettings = copy.copy(self.link).start("", config=self.config).settings

    def read_question(self, inputs: Any, ignored: tuple[str, ...] = ()) -> None:
        self.inputs = inputs
        try:
            self.question = self.reader.question(inputs, ignored)
        except UnclearError as unclear:
            warn_once(str(unclear))

    @property
    def under_way(self) -> bool:
        return bool(self._earlier())

    def started(self) -> Run:
        if self.run is None:
            text = self.question.text if self.question else ""
            self.run = self.link.start(text, earlier=self._earlier(), run_id=self.id, config=self.config)
        return self.run

    def end(self, outputs: Any, failure: str | None = None) -> None:
        """Store the pair, or the reason why there is none. This blocks, within the timeout."""
        if self.given_way or (self.needs_model and not self.model_called and not resumes(self.inputs)):
            return
        reason = failure or self.flaw or self.model_flaw
        if not self.injects and reason is None:
            self._read_question_at_end(outputs)
        run = self.started()
        run.id = self.id or run.id
        run.note_used(self.hits)
        if reason or self.question is None or self.question.has_media:
            return run.skip(reason or (reasons.NOT_TEXT if self.question else reasons.UNCLEAR))
        try:
            structured = isinstance(outputs, dict | list) and outputs == self.parsed
            answer = self.reader.answer(outputs, self.inputs, structured=structured)
        except UnclearError as unclear:
            warn_once(str(unclear))
            return run.skip(reasons.UNCLEAR)
        return run.finish(answer, model=self.model_name) if answer.strip() else run.skip(reasons.NO_ANSWER)

    def _earlier(self) -> list[str]:
        if self.question is None:
            return []
        return list(self.question.earlier) or [text for text in self.earlier if text != self.question.text]

    def _read_question_at_end(self, outputs: Any) -> None:
        """A graph's input holds only the newest message, or a command to resume. Its output holds the thread."""
        self.read_question(outputs if resumes(self.inputs) else self.inputs)
        thread = user_texts(as_messages(outputs.get("messages"))) if isinstance(outputs, dict) else []
        if self.question is None or not thread:
            return
        text = self.question.text
        if text in thread:
            thread = thread[: len(thread) - thread[::-1].index(text)]
        elif isinstance(self.inputs, dict) and "messages" not in self.inputs:
            return
        # If the graph rewrote the message, as when it redacts, its version is the one to keep.
        self.question = Question(thread[-1], tuple(thread[:-1]), self.question.has_media)


def resumes(inputs: Any) -> bool:
    return inputs is None or type(inputs).__name__ == "Command"


def reason_for(error: BaseException) -> str:
    # By name, since LangGraph may not be installed.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "GraphInterrupt" in kinds:
        return reasons.INTERRUPTED
    if "ParentCommand" in kinds:
        return reasons.NO_ANSWER
    return reasons.FAILED if isinstance(error, Exception) else reasons.CANCELLED
