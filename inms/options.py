"""The keywords that several public calls share, typed so that an editor can complete and check them.

In each, None means "not set here". docs/settings.md gives the defaults.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict
from uuid import UUID


class ProvenanceOptions(TypedDict, total=False):
    """Choose among memories by where they came from.

    Attributes:
        only: Keep to memories with this provenance, as in `{"author": ["alice"]}`.
        exclude: Leave out memories with this provenance.
        discount: Rank memories as if they were this much less similar, as in `{"model": {"tiny": 0.2}}`.
        min_confidence: Leave out memories whose confidence is lower.
    """

    only: Mapping[str, Sequence[str] | str] | None
    exclude: Mapping[str, Sequence[str] | str] | None
    discount: Mapping[str, Mapping[str, float]] | None
    min_confidence: float | None


class RunOptions(ProvenanceOptions, total=False):
    """The settings of a plugin object.

    Attributes:
        agent: The author of the pairs that it writes.
        domain: Where it reads and writes.
        domains: Read these domains in place of `domain`; "*" reads all.
        tenant: Whose pairs it reads and writes, beside the common ones that it reads.
        common: Lets runs with no tenant write to a domain that has tenants.
        space: Where it writes: "common", "private", "team:NAME" or "task:NAME".
        role: A background agent's work reaches user-facing agents only once it is reviewed.
        reads_unreviewed: Lets a user-facing agent read background work before it is reviewed.
        instructions: The system prompt that it runs under. It is stored by version, and never injected.
        confidence: How sure its answers are, from 0 to 1.
        evidence: What its answers rest on, in a line or two.
        k: How many memories a run is shown.
        form: Show memories as example turns or as a block of data. "auto" chooses for each prompt.
        token_budget: The most tokens that all injected memories may take.
        capture: False reads and does not write.
        trajectories: Record an agent's tool calls, and show it other agents' steps.
        planner: Decides at which steps to look for guidance.
        first_turn_only: Store nothing after a conversation's first question.
        timeout: Seconds that a run waits for the pool.
        strict: Raise on a failure of the pool, in place of logging it.
    """

    agent: str | None
    domain: str | None
    domains: Sequence[str] | Literal["*"] | None
    tenant: str | int | UUID | None
    common: bool | None
    space: str | None
    role: Literal["user_facing", "background"] | None
    reads_unreviewed: bool | None
    instructions: str | None
    confidence: float | None
    evidence: str | None
    k: int | None
    form: Literal["auto", "turns", "block"] | None
    token_budget: int | None
    capture: bool | None
    trajectories: bool | None
    planner: Literal["rule", "llm", "always"] | None
    first_turn_only: bool | None
    timeout: float | None
    strict: bool | None
