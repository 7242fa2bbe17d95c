"""Logs and counts failures that must not reach the user's chain."""

import logging
import traceback
from collections import Counter
from functools import lru_cache

from inms.errors import InmsError
from inms.runtime import monitoring

logger = logging.getLogger("inms")

_counts: Counter[str] = Counter()


def report(stage: str, error: BaseException) -> None:
    """Log and count a failure. Errors that we did not foresee keep their traceback."""
    _counts.update([stage])
    monitoring.count("failures", stage=stage)
    description, foreseen = monitoring.loggable_error(error), isinstance(error, InmsError)
    if foreseen or monitoring.shows_text():
        logger.warning("INMS %s failed: %s", stage, description, exc_info=None if foreseen else error)
    else:
        # A handler would print the error's message with its traceback.
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        logger.warning("INMS %s failed: %s\n%s", stage, description, frames)


def counts() -> dict[str, int]:
    return dict(_counts)


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    logger.warning("%s", message)
