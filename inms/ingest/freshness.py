"""How long an answer stays true."""

import re
from datetime import timedelta


def lifetime_of(question: str, answer: str) -> timedelta | None:
    return timedelta(hours=6) if re.search(r"\b(today|now)\b", question, re.IGNORECASE) else None
