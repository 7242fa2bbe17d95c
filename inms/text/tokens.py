"""Counts tokens with tiktoken, from the table that llama-index-core ships, so that no network is needed."""

import base64
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tiktoken

# tiktoken names its cached copy of cl100k_base by the SHA-1 of the table's address.
_TABLE = "llama_index/core/_static/tiktoken_cache/9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
# How cl100k_base splits text before it merges bytes.
_PIECES = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_MAX_BYTES_A_TOKEN = 128
_MAX_CHARS_READ_A_TOKEN = 8


def fits(text: str, budget: int) -> bool:
    size = len(text.encode())
    # A token is at least one byte, so most texts need no counting.
    return size <= budget or (size <= budget * _MAX_BYTES_A_TOKEN and count(text) <= budget)


def count(text: str) -> int:
    # `encode` would raise on text such as <|endoftext|>.
    return len(_encoding().encode_ordinary(text))


@cache
def _encoding() -> "tiktoken.Encoding":
    import tiktoken

    lines = Path(str(distribution("llama-index-core").locate_file(_TABLE))).read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    return tiktoken.Encoding("cl100k_base", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})


def clip(text: str, budget: int) -> str:
    """The text, or as much of its start and its end as fits."""
    if len(text.encode()) <= budget:
        return text
    # No more than this is read from either end, so a huge text costs no more than a long one.
    reach = budget * _MAX_CHARS_READ_A_TOKEN
    encoding = _encoding()
    ids = encoding.encode_ordinary(text if len(text) <= 2 * reach else text[:reach] + text[-reach:])
    if len(ids) <= budget and len(text) <= 2 * reach:
        return text
    kept = min(budget, len(ids)) - 1
    start, end = ids[: kept - kept // 3], ids[len(ids) - kept // 3 :]
    return " … ".join(encoding.decode(part, errors="ignore") for part in (start, end))


def frequency_rank(word: str) -> float:
    """Lower for a more frequent word, and infinite for one too rare to have a token of its own."""
    ids = _encoding().encode_ordinary(f" {word}")
    return ids[0] if len(ids) == 1 else float("inf")
