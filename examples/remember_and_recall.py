"""One agent's good answer reaches another, and the gate keeps a bad one out."""

from tempfile import TemporaryDirectory

from inms import SharedMemory

with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    alice = pool.agent("alice", domain="plans")
    for answer in ("Walk Porto's Ribeira, then take a boat up the Douro.", "Restart the router."):
        verdict = alice.remember("What should I do on a weekend in Porto?", answer)
        print(f"{verdict.status}: {answer} ({verdict.reason})")

    for hit in pool.agent("bob", domain="plans").recall("Two days in northern Portugal?"):
        print(f"bob recalls from {hit.author}: {hit.answer}")
