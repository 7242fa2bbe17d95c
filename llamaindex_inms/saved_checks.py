"""Carries a `check=` through saved data, which cannot hold a function.

The data holds a random key to the function, which stays in this process. Restoring never imports or runs code that
the data names.
"""

import threading
import uuid
from collections.abc import Mapping
from typing import Any

from inms.plugin import warn_once

# An application may make a new function for each request.
_MAX_CHECKS = 1_000

_checks: dict[str, object] = {}
_lock = threading.Lock()


def key_of(check: object) -> str:
    """Keep the check, and return the key to save in its place."""
    with _lock:
        key = next((key for key, known in _checks.items() if known == check), uuid.uuid4().hex)
        # The least recently saved one goes first.
        _checks[key] = _checks.pop(key, check)
        if len(_checks) > _MAX_CHECKS:
            del _checks[next(iter(_checks))]
    return key


def with_check(saved: Mapping[str, Any], *, is_replaced: bool) -> dict[str, Any]:
    """The saved settings, with the check in place of its key. Warns if it is gone and the caller gave no other."""
    settings = dict(saved)
    if key := settings.pop("check", None):
        with _lock:
            check = _checks.get(key)
        if check is not None:
            settings["check"] = check
        elif not is_replaced:
            warn_once(
                "An INMSMemory was saved with a check= that this process does not have, so its answers are not "
                'checked. Pass check= to from_dict, or run it within instrument_tags({"inms_check": ...}).'
            )
    return settings
