"""An agent's handle on a pool. Every read and write of memories passes through here."""

from __future__ import annotations

import asyncio
import reprlib
import uuid
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from inms import provenance
from inms.access import handover
from inms.access.rights import checked_space
from inms.errors import AccessError, InputError
from inms.ledger.state import State, read_state
from inms.limits import (
    checked_confidence,
    checked_ids,
    checked_k,
    checked_name,
    checked_note,
    checked_string,
    checked_text,
)
from inms.moderation.results import Grant
from inms.moderation.review import Review
from inms.moderation.review_store import Remit
from inms.retrieval.injection import without_injection
from inms.runtime import monitoring
from inms.solver import Solver
from inms.types import COMMON, Actor, Explanation, Hit, Offer, Pair, Record, RunNote, Scope, Verdict

if TYPE_CHECKING:
    from inms.pool import SharedMemory

_BULK_BATCH = 512


class Agent(Solver):
    """Get one from `pool.agent(name, ...)`. `instructions` is the version of those that it was given."""

    def __init__(
        self, pool: SharedMemory, actor: Actor, domain: str, space: str, instructions: str | None
    ) -> None:
        self._pool = pool
        self._actor = actor
        self._instructions_text = instructions
        self.name = actor.name
        self.domain = domain
        self.space = space
        self.instructions = provenance.version_of(instructions) if instructions else None

    def remember(
        self,
        prompt: str,
        answer: str,
        *,
        tenant: str | None = None,
        common: bool = False,
        space: str | None = None,
        model: str | None = None,
        sources: Iterable[str] = (),
        derived_from: Iterable[str] = (),
        confidence: float | None = None,
        evidence: str | None = None,
    ) -> Verdict:
        """Put a pair through the gate, and wait for the verdict.

        Args:
            tenant: Only readers who name this tenant see the pair.
            common: Confirms that a pair with no tenant is for all, in a domain that has tenants.
            space: Write here, in place of the agent's own space.
            model: The model that wrote the answer.
            sources: The ids of the memories that it was shown.
            derived_from: The ids of memories on which the answer is known to build.
            confidence: How sure the writer is, from 0 to 1.
            evidence: What the answer rests on, in a line or two.
        """
        pair = self._pair(
            prompt,
            answer,
            tenant=tenant,
            common=common,
            space=space,
            model=model,
            sources=sources,
            derived_from=derived_from,
            confidence=confidence,
            evidence=evidence,
        )
        return self._pool._parts.worker.judge_now(pair, self._offer(common))

    def submit(self, prompt: str, answer: str, **options: Any) -> Future[Verdict]:
        """Like `remember`, but returns as soon as the pair is safely stored. It is judged in the background."""
        return self._submit(self._pair(prompt, answer, **options), options.get("common", False))

    def remember_many(self, pairs: Iterable[tuple[str, str]], **options: Any) -> list[Verdict]:
        """`remember` in batches, for loading. If any pair is not text, none is stored."""
        checked = []
        for number, item in enumerate(pairs, 1):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise InputError(f"Pair {number} is {reprlib.repr(item)}. Pass (prompt, answer) tuples.")
            try:
                checked.append(self._pair(item[0], item[1], **options))
            except InputError as error:
                raise InputError(f"Pair {number}: {error}") from None
        parts, offer = self._pool._parts, self._offer(options.get("common", False))
        size = min(_BULK_BATCH, parts.settings.max_backlog)
        return [
            future.result()
            for start in range(0, len(checked), size)
            for future in parts.worker.judge_later(checked[start : start + size], offer)
        ]

    def recall(
        self,
        prompt: str,
        *,
        k: int = 3,
        tenant: str | None = None,
        domains: Sequence[str] | str | None = None,
        only: Mapping[str, Sequence[str] | str] | None = None,
        exclude: Mapping[str, Sequence[str] | str] | None = None,
        discount: Mapping[str, Mapping[str, float]] | None = None,
        min_confidence: float | None = None,
    ) -> list[Hit]:
        """The `k` memories that best suit the prompt, best first, from every space that the agent may read.

        Args:
            tenant: See this tenant's pairs as well as the common ones.
            domains: Read these domains in place of the agent's own; "*" reads all.
            only: Keep to memories with this provenance, as in {"author": ["alice"]}.
            exclude: Leave out those with this provenance.
            discount: Rank them as if they were this much less similar, as in {"model": {"tiny": 0.2}}.
            min_confidence: Leave out memories that are marked as less sure.
        """
        private = {"prompt": checked_string(prompt, "prompt"), "tenant": _tenant(tenant)}
        about: dict[str, Any] = {"agent": self.name, "domain": self.domain, "k": checked_k(k)}
        with monitoring.observed("recall", private=private, **about) as span:
            state, scope = self._scope(
                tenant=tenant,
                domains=domains,
                only=only,
                exclude=exclude,
                discount=discount,
                min_confidence=min_confidence,
            )
            hits = self._pool._parts.recall(state, prompt, scope, k)
            monitoring.note_found(span, [hit.id for hit in hits], self.domain)
        return hits

    def explain(self, prompt: str, *, k: int = 3, **options: Any) -> list[Explanation]:
        """What `recall` would give, and the runners-up, each with the grounds for its place."""
        state, scope = self._scope(**options)
        return self._pool._parts.recall.explain(state, checked_string(prompt, "prompt"), scope, checked_k(k))

    def get(self, id: str, *, tenant: str | None = None) -> Record | None:
        """A memory with its provenance, if the agent may read it."""
        return self._pool._parts.catalogue.by_ids(
            [checked_name(id, "id")], self._scope(tenant=tenant)[1]
        ).get(id)

    def hand_over(
        self,
        memories: Iterable[handover.Memory],
        *,
        to: str,
        tenant: str | None = None,
        expires: datetime | timedelta | None = None,
    ) -> Grant:
        """Let another agent read these memories: ids, hits, verdicts or `submit`'s futures, which it waits for."""
        receiver = checked_name(to, "receiver's name")
        return handover.hand_over(
            self._pool._parts, self._actor, memories, receiver, _tenant(tenant), expires
        )

    def handed(self, *, tenant: str | None = None) -> list[Record]:
        """What other agents have handed to this one, in their order. `recall` finds it too."""
        scope = self._scope(tenant=tenant)[1]
        found = self._pool._parts.catalogue.by_ids(scope.handed, scope)
        return [found[id] for id in dict.fromkeys(scope.handed) if id in found]

    def review(self, *, tenant: str | None = None) -> Review:
        """Like `pool.review`, for others' work in the spaces that the agent owns or, as a reviewer, reads."""
        parts, scope = self._pool._parts, self._scope(tenant=tenant)[1]
        rules = parts.guard.rules()
        spaces = scope.spaces if rules.policy.agent(self.name).reviewer else rules.owned_by(self.name)
        return Review(parts, Remit(self.name, scope.tenant, spaces))

    def end_task(self, space: str | None = None) -> int:
        """Collect a task's space that the agent owns; by default the one that it writes to."""
        name = self.space if space is None else checked_space(space, self.name)
        if (stored := self._pool._parts.guard.store.space(name)) and stored.owner != self.name:
            raise AccessError(f"The space {name!r} is {stored.owner!r}'s. Only its owner may end the task.")
        return self._pool.access.end_task(name, by=self.name)

    async def aremember(self, prompt: str, answer: str, **options: Any) -> Verdict:
        """`remember`, without blocking the event loop."""
        return await asyncio.wrap_future(await self.asubmit(prompt, answer, **options))

    async def asubmit(self, prompt: str, answer: str, **options: Any) -> Future[Verdict]:
        """`submit`, without blocking the event loop."""
        return await asyncio.to_thread(self.submit, prompt, answer, **options)

    async def arecall(self, prompt: str, **options: Any) -> list[Hit]:
        """`recall`, without blocking the event loop."""
        return await asyncio.to_thread(self.recall, prompt, **options)

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, domain={self.domain!r})"

    def _submit(self, pair: Pair, common: bool, run: RunNote | None = None) -> Future[Verdict]:
        return self._pool._parts.worker.judge_later([pair], self._offer(common, run))[0]

    def _offer(self, common: bool, run: RunNote | None = None) -> Offer:
        return Offer(common, self._instructions_text, run)

    def _pair(
        self,
        prompt: str,
        answer: str,
        *,
        tenant: str | None = None,
        common: bool = False,
        space: str | None = None,
        model: str | None = None,
        sources: Iterable[str] = (),
        derived_from: Iterable[str] = (),
        confidence: float | None = None,
        evidence: str | None = None,
    ) -> Pair:
        if common and tenant is not None:
            raise InputError(
                f"A pair cannot be both common and for the tenant {tenant!r}. Pass one of the two."
            )
        premises = checked_ids(derived_from, "derived_from")
        if premises and (
            unknown := set(premises) - self._pool._parts.catalogue.values("status", premises).keys()
        ):
            raise InputError(
                f"derived_from names {min(unknown)!r}, which is no memory's id. Pass a hit's id."
            )
        return Pair(
            id=uuid.uuid4().hex,
            # A pool that stored what it had injected would feed on itself.
            prompt=without_injection(checked_text(prompt, "prompt")),
            answer=checked_text(answer, "answer"),
            author=self.name,
            domain=self.domain,
            tenant=_tenant(tenant),
            created_at=self._pool._clock(),
            model=None if model is None else checked_name(model, "model"),
            sources=tuple(dict.fromkeys(checked_ids(sources, "sources") + premises)),
            derived_from=premises,
            space=self.space if space is None else checked_space(space, self.name),
            confidence=checked_confidence(confidence, "confidence"),
            evidence=None if evidence is None else checked_note(evidence, "evidence").strip() or None,
            instructions=self.instructions,
            unreviewed=self._actor.background,
        )

    def _scope(
        self, *, tenant: str | None = None, domains: Sequence[str] | str | None = None, **preferences: Any
    ) -> tuple[State, Scope]:
        """The ledger's state, and what the agent may read in it."""
        parts = self._pool._parts
        state = read_state(parts.database)
        scope = parts.guard.rules(state).scope(
            self._actor, self._domains(domains), _tenant(tenant), parts.clock()
        )
        return state, scope._replace(preference=provenance.preference(**preferences))

    def _domains(self, domains: Sequence[str] | str | None) -> tuple[str, ...] | None:
        if domains is None:
            return (self.domain,)
        names = [domains] if isinstance(domains, str) else domains
        return None if "*" in names else tuple({checked_name(name, "domain"): None for name in names})


def _tenant(tenant: str | None) -> str:
    return COMMON if tenant is None else checked_name(tenant, "tenant")
