"""Gives an export of version 1 the verification that the ledger's migration 0006 gives stored pairs and runs."""

from collections.abc import Sequence

from inms.transfer.format import Feedback, Memory, Run

_PASSED = ("accepted", "review", "superseded", "retracted")
_NO_SIGNAL = 0.5


def add_verification(memories: Sequence[Memory], runs: Sequence[Run], feedback: Sequence[Feedback]) -> None:
    """Changes the entries in place. No memory changes its status."""
    praised = {each.pair_id for each in feedback if each.good}
    blamed = {each.pair_id for each in feedback if not each.good}
    for memory in memories:
        is_judged = memory.score is not None and memory.judge not in (None, "local", "none")
        if memory.kind == "pair" and memory.standing < 0 and memory.id in blamed:
            memory.verification, memory.plausibility = "none", 0.0
        elif memory.standing > 0 and memory.id in praised:
            memory.verification = "outcome"
        elif is_judged and memory.status in _PASSED:
            memory.verification = "judge"
        elif memory.kind == "pair" and memory.run_id:
            memory.plausibility = _NO_SIGNAL
    latest = {each.run_id: each.good for each in sorted(feedback, key=lambda each: each.created_at)}
    for run in runs:
        run.outcome = latest.get(run.id)
