"""Where failures go that must not reach the user's chain: the log, and a count."""

import logging
from collections import Counter
from functools import lru_cache

from inms.errors import InmsError, describe

logger = logging.getLogger("inms")

_counts: Counter[str] = Counter()


def report(stage: str, error: BaseException) -> None:
    """Log and count a failure. Errors that we did not foresee keep their traceback."""
    _counts.update([stage])
    foreseen = isinstance(error, InmsError)
    logger.warning("INMS %s failed: %s", stage, describe(error), exc_info=None if foreseen else error)


def counts() -> dict[str, int]:
    return dict(_counts)


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    logger.warning("%s", message)
