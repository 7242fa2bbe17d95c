"""An agent's handle on a pool. Every read and write of memories passes through here."""

from __future__ import annotations

import asyncio
import reprlib
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from inms.errors import InputError
from inms.injection import without_injection
from inms.limits import checked_k, checked_name, checked_string, checked_text
from inms.records import COMMON, Hit, Pair, RunNote, Scope, Verdict

if TYPE_CHECKING:
    from inms.pool import SharedMemory

_BULK_BATCH = 512


class Agent:
    """Get one from `pool.agent(name, domain=...)`."""

    def __init__(self, pool: SharedMemory, name: str, domain: str) -> None:
        self._pool = pool
        self.name = name
        self.domain = domain

    def remember(
        self,
        prompt: str,
        answer: str,
        *,
        tenant: str | None = None,
        common: bool = False,
        model: str | None = None,
        sources: Iterable[str] = (),
    ) -> Verdict:
        """Put a pair through the gate, and wait for the verdict.

        Args:
            tenant: Only readers who name this tenant see the pair.
            common: Confirms that a pair with no tenant is for all, in a domain that has tenants.
            model: The model that wrote the answer.
            sources: The ids of the memories that it was shown.
        """
        pair = self._pair(prompt, answer, tenant, common, model, sources)
        return self._pool._parts.worker.judge_now(pair, common)

    def submit(
        self,
        prompt: str,
        answer: str,
        *,
        tenant: str | None = None,
        common: bool = False,
        model: str | None = None,
        sources: Iterable[str] = (),
    ) -> Future[Verdict]:
        """Like `remember`, but returns as soon as the pair is safely stored. It is judged in the background."""
        return self._submit(self._pair(prompt, answer, tenant, common, model, sources), common, None)

    def remember_many(
        self,
        pairs: Iterable[tuple[str, str]],
        *,
        tenant: str | None = None,
        common: bool = False,
        model: str | None = None,
    ) -> list[Verdict]:
        """`remember` in batches, for loading. If any pair is not text, none is stored."""
        checked = []
        for number, item in enumerate(pairs, 1):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise InputError(f"Pair {number} is {reprlib.repr(item)}. Pass (prompt, answer) tuples.")
            try:
                checked.append(self._pair(item[0], item[1], tenant, common, model, ()))
            except InputError as error:
                raise InputError(f"Pair {number}: {error}") from None
        parts = self._pool._parts
        size = min(_BULK_BATCH, parts.settings.max_backlog)
        return [
            future.result()
            for start in range(0, len(checked), size)
            for future in parts.worker.judge_later(checked[start : start + size], common, None)
        ]

    def recall(
        self,
        prompt: str,
        *,
        k: int = 3,
        tenant: str | None = None,
        domains: Sequence[str] | str | None = None,
    ) -> list[Hit]:
        """The `k` memories that best suit the prompt, best first.

        Args:
            tenant: See this tenant's pairs as well as the common ones.
            domains: Read these domains in place of the agent's own; "*" reads all.
        """
        scope = Scope(self._domains(domains), _tenant(tenant))
        return self._pool._parts.recall(checked_string(prompt, "prompt"), scope, checked_k(k))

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

    def _submit(self, pair: Pair, common: bool, run: RunNote | None) -> Future[Verdict]:
        return self._pool._parts.worker.judge_later([pair], common, run)[0]

    def _pair(
        self,
        prompt: str,
        answer: str,
        tenant: str | None,
        common: bool,
        model: str | None,
        sources: Iterable[str],
        run_id: str | None = None,
    ) -> Pair:
        if common and tenant is not None:
            raise InputError(
                f"A pair cannot be both common and for the tenant {tenant!r}. Pass one of the two."
            )
        if isinstance(sources, str):
            raise InputError(f"sources is one string, {sources!r}. Pass a list of memories' ids.")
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
            run_id=run_id,
            sources=tuple(checked_name(source, "source's id") for source in sources),
        )

    def _domains(self, domains: Sequence[str] | str | None) -> tuple[str, ...] | None:
        if domains is None:
            return (self.domain,)
        names = [domains] if isinstance(domains, str) else domains
        return None if "*" in names else tuple({checked_name(name, "domain"): None for name in names})


def _tenant(tenant: str | None) -> str:
    return COMMON if tenant is None else checked_name(tenant, "tenant")
