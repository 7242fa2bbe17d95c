"""A memory's audience says who, among the readers of its tenant and space, may see it."""

from inms.types import Passage

EVERYONE = ""
# A private answer with no known user. It is never stored, but an erased user's rows end up with it.
NOBODY = "user:"


def user_audience(user: str | None) -> str:
    return NOBODY + (user or "")


def passage_audience(passage: Passage) -> str:
    """The runs that have this passage before them."""
    return f"passage:{passage.digest}"


def is_private(audience: str) -> bool:
    return audience.startswith(NOBODY)
