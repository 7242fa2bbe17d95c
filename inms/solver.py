"""The half of an agent's handle that deals in trajectories. `Agent` gives it rights and scope."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inms.ledger.state import State
from inms.limits import checked_name, checked_text
from inms.trajectories import recording
from inms.trajectories.guidance import Guidance
from inms.trajectories.guide import ROLLED_OUT_RANKS, Replay, Request, checked_now
from inms.trajectories.steps import Steps, checked_names, checked_run
from inms.trajectories.store import Consumer
from inms.types import Offer, Pair, Scope, Verdict

if TYPE_CHECKING:
    from inms.pool import SharedMemory


class Solver:
    name: str
    domain: str
    _pool: SharedMemory
    _pair: Callable[..., Pair]
    _offer: Callable[..., Offer]
    _scope: Callable[..., tuple[State, Scope]]

    def record(
        self,
        task: str,
        steps: Steps,
        *,
        success: bool | None = None,
        reward: float | None = None,
        outcome: str = "",
        run_id: str | None = None,
        **options: Any,
    ) -> Verdict:
        """Report a finished run. A successful one goes through the gate, and can then guide others.

        Report failed runs too: none of their text is kept, but they show what their guidance was worth.

        Args:
            steps: (observation, action) pairs: what the agent saw, and what it did next.
            success: Whether the task was solved. With neither this nor `reward`, the judge decides.
            reward: From 0 to 1. The run succeeded if that reaches the domain's threshold.
            outcome: The final answer, or the last observation.
            run_id: The one that `guide` was given, if any.
            options: As for `remember`.
        """
        told: dict[str, Any] = {"success": success, "reward": reward, "outcome": outcome, "run_id": run_id}
        return self._record(task, steps, wait=True, **told | options).result()

    def guide(
        self,
        task: str,
        steps: Steps,
        observation: str,
        *,
        actions: Iterable[str] | None = None,
        tools: Iterable[str] | None = None,
        run_id: str | None = None,
        ranker: str | None = None,
        **options: Any,
    ) -> Guidance | None:
        """What a successful run did next from the most helpful moment like this one, or None.

        Args:
            steps: The (observation, action) pairs so far.
            actions: Those that can be taken now, where the environment lists them.
            tools: The names of the agent's tools. The guidance then names no other.
            run_id: Ties the guidance to its outcome, where the agent runs one task several times at once.
            ranker: Use this one, or "dense", in place of the one that did best.
            options: As for `recall`: tenant, domains, only, exclude, discount and min_confidence.
        """
        request = self._request(task, steps, observation, actions=actions, tools=tools, **options)
        return self._pool._parts.guiding.guide(request, ranker, _run_id(run_id))

    def shortlist(
        self, task: str, steps: Steps, observation: str, *, ranker: str | None = None, **options: Any
    ) -> list[Guidance]:
        """The 20 that `guide` chooses from, best first. Nothing is logged."""
        return self._pool._parts.guiding.shortlist(self._request(task, steps, observation, **options), ranker)

    def needs_guidance(
        self,
        task: str,
        steps: Steps,
        observation: str,
        held: Guidance | None = None,
        *,
        planner: str = "rule",
    ) -> bool:
        """Whether to call `guide` at this step, given the guidance last received. `planner` can be "llm"."""
        return self._pool._parts.guiding.is_needed(checked_now(task, steps, observation), held, planner)

    def roll_out(
        self,
        task: str,
        steps: Steps,
        observation: str,
        replay: Replay,
        *,
        ranks: Iterable[int] = ROLLED_OUT_RANKS,
        **options: Any,
    ) -> int:
        """Branch from this moment, to label the chunks at these `ranks` by nearness. Returns how many.

        `replay(steps, guidance)` restores the environment to where `steps` left it, lets the agent go on with
        that guidance or with None, and returns its score from 0 to 1. `options` are as for `guide`.
        """
        request = self._request(task, steps, observation, **options)
        return self._pool._parts.guiding.roll_out(request, replay, ranks)

    async def arecord(self, task: str, steps: Steps, **options: Any) -> Verdict:
        """`record`, without blocking the event loop."""
        return await asyncio.wrap_future(
            await asyncio.to_thread(self._record, task, steps, wait=False, **options)
        )

    async def aguide(self, task: str, steps: Steps, observation: str, **options: Any) -> Guidance | None:
        """`guide`, without blocking the event loop."""
        return await asyncio.to_thread(self.guide, task, steps, observation, **options)

    def _record(
        self,
        task: str,
        steps: Steps,
        *,
        wait: bool,
        success: bool | None = None,
        reward: float | None = None,
        outcome: str = "",
        run_id: str | None = None,
        **options: Any,
    ) -> Future[Verdict]:
        run = checked_run(steps, outcome, success, reward)
        pair = replace(self._pair(checked_text(task, "task"), "", **options), run_id=_run_id(run_id))
        offer = self._offer(options.get("common", False))
        return recording.record(self._pool._parts, pair, run, offer, wait=wait)

    def _request(
        self,
        task: str,
        steps: Steps,
        observation: str,
        *,
        actions: Iterable[str] | None = None,
        tools: Iterable[str] | None = None,
        **options: Any,
    ) -> Request:
        now, names = checked_now(task, steps, observation), checked_names(tools, "tools")
        state, scope = self._scope(**options)
        who = Consumer(self.name, self.domain, scope.tenant)
        return Request(
            state,
            scope,
            who,
            now,
            checked_names(actions, "actions"),
            None if names is None else frozenset(names),
        )


def _run_id(run_id: str | None) -> str | None:
    return None if run_id is None else checked_name(run_id, "run_id")
