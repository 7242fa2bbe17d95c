"""A pair's fingerprint: a hash of its prompt, then one of its answer. Spacing does not count."""

import hashlib
import unicodedata

_HASH_CHARS = 24


def fingerprint(prompt: str, answer: str, audience: str = "") -> str:
    """The same text for another audience is another pair."""
    # Case counts in an answer: `ls -r` is not `ls -R`.
    return _hash(prompt.casefold()) + _hash(answer + audience)


def digest_of(text: str) -> str:
    """Stands for a passage, or a document's name, so that neither is stored."""
    return _hash(text.encode(errors="replace").decode())


def fingerprint_range(prompt: str) -> tuple[str, str]:
    """The lowest and highest fingerprints that a pair with this prompt can have."""
    start = _hash(prompt.casefold())
    return start + "0" * _HASH_CHARS, start + "f" * _HASH_CHARS


def retired_fingerprint(own: str, pair_id: str) -> str:
    """A new fingerprint for a pair whose duplicate takes over its own. It keeps the hash of the prompt."""
    return own[:_HASH_CHARS] + _hash(pair_id)


def _hash(text: str) -> str:
    spaced_alike = " ".join(unicodedata.normalize("NFC", text).split())
    return hashlib.blake2b(spaced_alike.encode(), digest_size=_HASH_CHARS // 2).hexdigest()


def instructions_version(instructions: str) -> str:
    return hashlib.blake2b(instructions.strip().encode(errors="replace"), digest_size=6).hexdigest()
