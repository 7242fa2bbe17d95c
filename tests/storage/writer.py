"""A process that writes, reads and forgets, and prints each change once the pool has acknowledged it."""

import json
import os
import sys

from inms import SharedMemory
from inms.testing import FastEmbedder


def pair(name):
    return f"How is item{name} of lot{name} packed in crate{name}?", f"It goes on shelf {name}."


def say(change, name):
    os.write(1, f"{change} {name}\n".encode())


def work(pool, prefix, count, sync_every):
    agent = pool.agent(prefix)
    for number in range(count):
        name = f"{prefix}x{number}"
        future = agent.submit(*pair(name))
        if number % 10 == 9:
            verdict = future.result()
            assert verdict.id in [hit.id for hit in agent.recall(pair(name)[0])], (name, verdict)
            pool.forget(verdict.id)
            say("forgot", name)
            assert verdict.id not in [hit.id for hit in agent.recall(pair(name)[0])], name
        else:
            say("stored", name)
        if number % sync_every == sync_every - 1:
            future.result()
            pool._parts.index.catch_up()


if __name__ == "__main__":
    place, prefix, count, sync_every = sys.argv[1:]
    with SharedMemory(
        **json.loads(place), judge="none", embedder=FastEmbedder(), exact_search_rows=0, learn=False
    ) as pool:
        work(pool, prefix, int(count), int(sync_every))
