"""For the scripts that rerun named `inms eval` commands: SCRIPT DATA OUT [RUN ...]."""

import argparse
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

import typer

from inms_apps.cli.evaluate import evaluate


def read_arguments(description: str | None, names: Collection[str]) -> tuple[Path, Path, list[str]]:
    """The data's folder, the output's folder, and the runs to make."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", metavar="run", help=f"any of {', '.join(names)}; by default, all")
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(names):
        parser.error(f"there is no run {min(unknown)!r}")
    return arguments.data, arguments.out, arguments.runs or list(names)


def run_eval(options: Sequence[str], out: Path, name: str) -> None:
    """Print the command, and run it. It writes to `out/name`, and shares a cache in `out`."""
    words = [*options, "--out", str(out / name), "--cache", str(out)]
    print(f"\ninms eval {shlex.join(words)}", flush=True)
    command = typer.Typer()
    command.command()(evaluate)
    command(words, standalone_mode=False)
