"""Kills writers with SIGKILL, every other one during an index sync, then checks that nothing was lost.

python -m tests.storage.kills 100
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inms import SharedMemory
from inms.testing import FastEmbedder
from tests.storage.pairs import assert_all_findable, found

ROOT = Path(__file__).parents[2]


def start_writer(place, prefix, count, sync_every):
    command = [
        sys.executable,
        "-m",
        "tests.storage.writer",
        json.dumps(place),
        prefix,
        str(count),
        str(sync_every),
    ]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def check(place, lines):
    """Returns how many acknowledged pairs there were; all are findable, and no forgotten one is."""
    changes = [line.split() for line in lines]
    stored = [name for change, name in changes if change == "stored"]
    with SharedMemory(
        **place, judge="none", embedder=FastEmbedder(), exact_search_rows=0, learn=False
    ) as pool:
        assert pool.flush()
        assert_all_findable(pool, place, stored)
        assert [name for change, name in changes if change == "forgot" and found(pool, name)] == []
    return len(stored)


def syncing(place):
    mark = Path(place["path"], "index", "mark.json")
    try:
        return json.loads(mark.read_text())["mark"]["dirty"]
    except FileNotFoundError:
        return False


def kill_writers(place, kills):
    """Returns the acknowledged changes, and how many kills left the index half written."""
    chance = random.Random(0)
    lines, in_sync = [], 0
    for number in range(kills):
        with start_writer(place, f"w{number}", count=100_000, sync_every=120) as writer:
            timed = number % 2 == 0 and "chroma_url" not in place
            # Past the first sync, which may only be repairing the last kill's damage.
            lines += [writer.stdout.readline() for _ in range(130 if timed else chance.randint(1, 240))]
            while timed and writer.poll() is None and not syncing(place):
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.04))
            assert writer.poll() is None
            writer.kill()
            lines += writer.stdout.readlines()
        in_sync += timed and syncing(place)
    return lines, in_sync


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines, in_sync = kill_writers({"path": folder}, int(sys.argv[1]))
        stored = check({"path": folder}, lines)
    print(
        f"{sys.argv[1]} kills, {in_sync} of them within an index sync: all {stored:,} acknowledged pairs found."
    )
