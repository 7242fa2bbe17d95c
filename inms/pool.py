"""The pool: open one, then act on it through `pool.agent(...)`."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self

from inms import settings
from inms.access.management import Access
from inms.access.rights import OPERATOR, checked_space
from inms.agent import Agent
from inms.errors import InmsError, InputError, SettingsError
from inms.ingest.screening import Redact
from inms.ingest.secrets import without_secrets
from inms.learning.management import Learning
from inms.ledger import audit
from inms.ledger.opening import pool_folder
from inms.ledger.records import KINDS
from inms.limits import checked_limit, checked_name, checked_note, checked_text
from inms.moderation import erasure, pruning, retraction, retraction_store
from inms.moderation.results import Event, Pruning, Retraction, Trace
from inms.moderation.review import Review
from inms.parts import Parts
from inms.protocols import Clock
from inms.runtime import failures
from inms.runtime.process import this_process
from inms.stats import stats_of
from inms.statuses import STATUSES
from inms.trajectories.management import Trajectories
from inms.types import COMMON_SPACE, Actor, Record, RunRecord, Stats


class SharedMemory:
    """Pairs that agents share. Safe to use from many threads, and to open from many processes at once.

    Args:
        path: The pool's folder. By default `INMS_PATH`, or else a folder among the user's application data.
        llm: A LangChain or LlamaIndex model, or a function from text to text, to judge by the rubric.
        judge: Overrides `llm` as the judge: a model, a function of prompt and answer, "local" or "none".
        embedder: A sentence-transformers model's name, or a LangChain or LlamaIndex embedding object.
        learn: Whether the retriever learns from accepted pairs. On by default.
        redact: A function from text to text, in place of the default redaction of personal data.
        clock: Gives the time, in seconds since 1970.
        options: The other settings, listed in docs/settings.md.
    """

    _visiting = False

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        llm: object = None,
        judge: object = None,
        embedder: object = None,
        learn: bool | None = None,
        redact: Redact | None = None,
        clock: Clock = time.time,
        **options: Any,
    ) -> None:
        if isinstance(llm, str):
            raise SettingsError(
                f"llm= cannot be a name ({llm!r}). Pass a model, or a function from text to text."
            )
        chosen = settings.of_a_pool(path, options | {"learn": learn})
        self._settings = chosen.model_copy(update={"path": pool_folder(chosen)})
        self._clock = clock
        self._redact = redact
        self._models = {
            "llm": llm,
            "judge": chosen.judge if judge is None and llm is None else judge,
            "embedder": chosen.embedder if embedder is None else embedder,
        }
        self._closed = False
        self._inherited: list[Parts] = []
        self._opened = self._open()
        if chosen.policy is not None:
            try:
                self.access.apply_policy(chosen.policy)
            except InmsError:
                self.close(0)
                raise

    def agent(
        self,
        name: str,
        *,
        domain: str = "general",
        space: str = COMMON_SPACE,
        role: str = "user_facing",
        reads_unreviewed: bool = False,
        instructions: str | None = None,
    ) -> Agent:
        """A cheap handle: who is acting, and where.

        Args:
            space: Where it writes: "common", "private", "team:NAME" or "task:NAME". It reads all that it may.
            role: "user_facing", or "background": its work then reaches user-facing agents only once reviewed.
            reads_unreviewed: Lets a user-facing agent read background work at once.
            instructions: The system prompt that it runs under. It is kept by version, and never injected.
        """
        actor = Actor(
            checked_name(name, "agent's name"), settings.is_background(role), bool(reads_unreviewed)
        )
        told = None if instructions is None else checked_text(instructions, "instructions")
        return Agent(self, actor, checked_name(domain, "domain"), checked_space(space, name), told)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until every pair stored so far is judged, indexed and learned from.

        Failed pairs get another try. False, with the cause in the log, if time ran out or the index is down.
        """
        self._await_captures(timeout)
        done = self._parts.flush(math.inf if timeout is None else time.monotonic() + timeout)
        if not done:
            failures.logger.warning("INMS flush() ended with work left. It goes on in the background.")
            self._parts.changed()
        return done

    def forget(self, id: str | None = None, *, tenant: str | None = None, by: str = OPERATOR) -> int:
        """Remove one memory, or all of a tenant's, for every reader and for good. Returns how many."""
        if (id is None) == (tenant is None):
            raise InputError(
                f"forget() was given the id {id!r} and the tenant {tenant!r}. Pass one of the two."
            )
        with self._parts.changing(by) as change:
            if id is None:
                return erasure.forget_tenant(change, checked_name(tenant, "tenant"))
            return erasure.forget_memory(change, checked_name(id, "id"))

    def purge(self, *, by: str = OPERATOR) -> int:
        """Erase from the pool's files all that was forgotten or pruned. Returns how many memories that was."""
        parts = self._parts
        with parts.changing(by) as change:
            erased = erasure.erase(change)
        # Deleted text stays in Chroma's files, so the index is built anew, in the background.
        parts.index.rebuild()
        parts.database.compact()
        parts.changed()
        return erased

    def retract(
        self,
        id: str | Iterable[str] | None = None,
        *,
        author: str | None = None,
        grant: str | None = None,
        instructions: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        descendants: bool = False,
        dry_run: bool = False,
        reason: str = "",
        by: str = OPERATOR,
    ) -> Retraction:
        """Withdraw the memories that meet all the criteria, and what the retriever learned from them.

        Args:
            grant: A grant's id or label.
            instructions: A version, as in `Record.instructions`.
            descendants: Also withdraw all that was derived from them.
            dry_run: Only show what would be withdrawn, what derives from it, and which runs used it.
        """
        criteria = retraction.criteria_of(
            id, since, until, author=author, grant=grant, instructions=instructions
        )
        told = without_secrets(checked_note(reason, "reason"))
        return retraction.retract(self._parts, criteria, bool(descendants), dry_run, told, by)

    def undo(self, retraction_id: str, *, by: str = OPERATOR) -> int:
        """Take a retraction back. Returns how many memories were restored."""
        return retraction.undo(self._parts, checked_name(retraction_id, "retraction's id"), by)

    def retractions(self) -> list[Retraction]:
        """Newest first, undone ones too."""
        return retraction_store.history(self._parts.database)

    def trace(self, id: str) -> Trace:
        """A memory's sources, all that descends from it, and the runs that used it."""
        return retraction.trace(self._parts, checked_name(id, "id"))

    def prune(
        self, *, dry_run: bool = False, unused_days: float | None = None, by: str = OPERATOR
    ) -> Pruning:
        """Forget expired, superseded and never-useful memories, and fold near-duplicates into the best of them.

        With `unused_days`, a memory of that age which no recorded run or pair has used is never-useful too.
        """
        return pruning.prune(self._parts, dry_run, unused_days, by)

    def audit(
        self,
        *,
        subject: str | None = None,
        actor: str | None = None,
        action: str | None = None,
        limit: int = 100,
    ) -> list[Event]:
        """The trail of changes, newest first. It holds no memory's text."""
        return audit.events(
            self._parts.database, checked_limit(limit), subject=subject, actor=actor, action=action
        )

    def instructions(self, version: str) -> str | None:
        """The text of a version, if an agent was given it as `instructions=`."""
        return self._parts.guard.store.instructions(checked_name(version, "version"))

    @property
    def access(self) -> Access:
        """Spaces, grants and the policy."""
        return Access(self._parts)

    @property
    def review(self) -> Review:
        """What waits for a reviewer: memories, and conflicts."""
        return Review(self._parts)

    def feedback(self, id: str, good: bool, *, by: str = OPERATOR) -> None:
        """Say whether a memory, or a run that has ended, was good: a thumb, or a test's result.

        Standing changes at once. Trust and the ranker's weights follow in the background.
        """
        if good not in (True, False):
            raise InputError(f"good is {good!r}. Pass True or False.")
        store = self._parts.training.store
        store.add_feedback(checked_name(id, "id"), bool(good), self._clock(), checked_name(by, "name in by="))
        self._parts.changed()

    @property
    def learning(self) -> Learning:
        """What the retriever has learned: its status, history, rollback, trust and lift."""
        return Learning(self._parts)

    @property
    def trajectories(self) -> Trajectories:
        """The rankers of guidance, and what each producer's runs were worth."""
        return Trajectories(self._parts)

    def get(self, id: str) -> Record | None:
        return self._parts.catalogue.record(checked_name(id, "id"))

    def records(
        self,
        *,
        status: str = "accepted",
        domain: str | None = None,
        author: str | None = None,
        kind: str = "pair",
        newest_first: bool = False,
    ) -> Iterator[Record]:
        """Stored memories, oldest first. This is the operator's view: it spans tenants and spaces."""
        for what, value, known in (("status", status, STATUSES), ("kind", kind, KINDS)):
            if value not in known:
                raise InputError(f"No memory has the {what} {value!r}. Pass one of: {', '.join(known)}.")
        return self._parts.catalogue.records(status, newest_first, domain=domain, author=author, kind=kind)

    def runs(self, *, id: str | None = None, agent: str | None = None, limit: int = 100) -> list[RunRecord]:
        """The runs that the plugins saw, newest first."""
        return self._parts.catalogue.runs(limit, id=id, agent=agent)

    def stats(self) -> Stats:
        """What the pool holds, what is waiting, and what has failed."""
        return stats_of(self._parts)

    def close(self, timeout: float = 10) -> None:
        """Give background work `timeout` seconds, then stop. What is left is picked up when the pool next opens."""
        self._await_captures(timeout)
        with this_process().lock:
            was_closed, self._closed = self._closed, True
            this_process().pools.discard(self)
        if not was_closed and self._opened.pid == os.getpid():
            self._opened.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        # Frameworks copy the objects that hold a pool; the pool is a shared resource, not a value.
        return self

    def __repr__(self) -> str:
        return f"SharedMemory({self._opened.database.location!r})"

    @property
    def _parts(self) -> Parts:
        if self._closed:
            raise InmsError(f"{self!r} is closed. Open it again with SharedMemory(...).")
        if self._opened.pid != os.getpid():
            with this_process().lock:
                if self._opened.pid != os.getpid():
                    # The parent's parts are kept, unused: freeing them here would hang.
                    self._inherited.append(self._opened)
                    self._opened = self._open()
        return self._opened

    def _await_captures(self, timeout: float | None) -> None:
        """A plugin on an event loop hands its run over without waiting for the write."""
        longest = self._settings.storage_timeout
        this_process().captures.drain(longest if timeout is None else min(timeout, longest))

    def _open(self) -> Parts:
        parts = Parts(
            self._settings, self._clock, redact=self._redact, visiting=self._visiting, **self._models
        )
        this_process().pools.add(self)
        return parts


class Visit(SharedMemory):
    """A pool as the `inms` command opens it, without the models of the programs that write to it.

    It needs the pool's embedder only if it must embed, and leaves others' waiting pairs to their own judge.
    """

    _visiting = True
