"""Reads the benchmarks' data files, and chooses the half of each to measure on."""

import argparse
import json
from pathlib import Path

HALVES = {"even": slice(0, None, 2), "odd": slice(1, None, 2)}


def argument_parser(description: str) -> argparse.ArgumentParser:
    """A parser that has the arguments which the benchmarks share: `data`, and `half`, a key of HALVES."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "--half",
        choices=HALVES,
        default="odd",
        help="the lines to measure on, counted from 0 (default: odd; the rules were tuned on the even ones)",
    )
    return parser


def read_lines(path: Path) -> list[dict]:
    # As bytes, since text would also be split at a line separator within a string.
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
