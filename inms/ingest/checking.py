"""Runs the user's `check=` on a pair, before the judge and before anyone can see the pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from inms.errors import InmsError, InputError
from inms.runtime import failures
from inms.runtime.executor import resolved
from inms.runtime.model_calls import ModelCalls, NoReplyError
from inms.types import Pair, Verdict

FAILED_CHECK = "It failed its check."


class CheckResult(NamedTuple):
    """`to_judge` are pairs that had been kept out, and that this result has verified."""

    passed: bool
    to_judge: Sequence[Pair]

    def amended(self, known: Verdict) -> Verdict:
        """The verdict on a pair that the pool had already."""
        if not self.passed:
            return replace(known, status="rejected", reason=FAILED_CHECK, verification="none")
        is_promoted = known.status == "duplicate" and known.verification != "correction"
        return replace(known, verification="outcome") if is_promoted else known


@dataclass(eq=False)
class Checks:
    """`_record` stores a result as feedback, and returns the pairs that must then be judged."""

    _calls: ModelCalls
    _record: Callable[[Pair, bool], Sequence[Pair]]

    def run(self, pair: Pair, check: Callable[[], object]) -> CheckResult | None:
        passed = self.result(check)
        return None if passed is None else CheckResult(passed, self._record(pair, passed))

    def result(self, check: Callable[[], object]) -> bool | None:
        """None if the check cannot tell. A check that breaks or hangs is logged and counted, and cannot tell."""
        try:
            result = self._calls(lambda: resolved(check(), self._calls.timeout))
            if result is None:
                return None
            if not isinstance(result, bool | np.bool_):
                raise InputError(f"The check returned a {type(result).__name__}. Return True, False or None.")
        except NoReplyError:
            late = (
                f"The check gave no result in {self._calls.timeout:g} s. Speed it up, or raise judge_timeout."
            )
            failures.report("check", InmsError(late))
            return None
        except InmsError as error:
            failures.report("check", error.__cause__ or error)
            return None
        return bool(result)
