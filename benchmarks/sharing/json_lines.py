"""Reads the benchmarks' data files."""

import json
from pathlib import Path


def read_lines(path: Path) -> list[dict]:
    # As bytes, since text would also be split at a line separator within a string.
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
