"""Writes a pool with something of every kind in it, for later releases to open.

With a release installed: python tests/released/write_pool.py tests/released/COMMIT.zip
"""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

from inms import SharedMemory
from inms.plugin import Link
from inms.testing import FakeClock, FastEmbedder, ScriptedJudge

NOW = 1_700_001_000
STATUSES = ("accepted", "review", "rejected", "retracted", "superseded")
STEPS = [("", "search(invoice 7)"), ("One result.", "open(invoice 7)")]
MOROCCO = ("What is a good week in Morocco?", "Marrakech, the Sahara, then Fez.")
REJECTED = ("What is a good week in Oslo?", "Stay at home and watch the rain.")


def open_pool(folder, clock=None, **options):
    judge = ScriptedJudge(lambda prompt, answer: 10 if "home" in answer else 80)
    return SharedMemory(folder, llm=judge, embedder=FastEmbedder(), clock=clock or FakeClock(NOW), **options)


def fill(pool):
    pool.access.apply_policy({"domains": {"ports": {"on_conflict": "newest"}, "legal": {"review": True}}})
    pool.access.set_space("team:travel", owner="alice", quota=10)
    pool.access.grant("bob", "team:travel", "write", label="summer", expires=timedelta(days=30))
    alice, bob = pool.agent("alice", instructions="Plan trips."), pool.agent("bob")
    first = alice.remember(*MOROCCO, model="tiny", confidence=0.9, evidence="A guidebook.")
    alice.remember(*REJECTED)
    alice.remember("What is our discount in Morocco?", "Acme gets a tenth off.", tenant="acme")
    bob.remember("Which hotel in Fez?", "The one by the blue gate.", space="team:travel", common=True)
    note = alice.remember(
        "Which ferry to Tangier?", "The early one from Tarifa.", space="private", common=True
    )
    alice.hand_over([note], to="bob")
    pool.forget(bob.remember("Who is our driver?", "Ask at the front desk.", common=True).id)
    pool.agent("carol").remember("Which bus to Rabat?", "Any bus that is yellow.", common=True)
    pool.retract(author="carol", reason="Made up.")
    for domain in ("ports", "flags"):
        for port in (8080, 9090):
            pool.agent("alice", domain=domain).remember("Which port does billing use?", f"Port {port}.")
    pool.agent("bob", domain="legal").remember("May we keep passports?", "Only a copy, with consent.")
    pool.agent("scout", domain="desk").record("Find invoice 7", STEPS, success=True, outcome="Found.")
    pool.agent("clerk", domain="desk").guide("Find invoice 8", [], "", run_id="guided")
    run = Link(pool, agent="bob", common=True, timeout=60).start("Ten days in Morocco?", run_id="a-run")
    run.recall(plain_chat=True)
    run.finish("Add Essaouira and a night in the Atlas mountains.")
    run.verdict.result()
    pool.feedback("a-run", True)
    pool.feedback(first.id, True)
    assert pool.flush()


def observe(pool):
    """All that the public calls say of the pool, as plain data."""
    records = [
        r for kind in ("pair", "trajectory") for s in STATUSES for r in pool.records(status=s, kind=kind)
    ]
    listed = {
        "records": records,
        "runs": pool.runs(),
        "spaces": pool.access.spaces(),
        "grants": pool.access.grants(),
        "queue": pool.review.queue(),
        "conflicts": pool.review.conflicts(),
        "retractions": pool.retractions(),
        "audit": pool.audit(limit=1_000),
        "checkpoints": pool.learning.history(),
        "attribution": pool.trajectories.attribution(),
        "handed": pool.agent("bob").handed(),
    }
    readers = [("alice", None), ("bob", None), ("dave", None), ("dave", "acme")]
    seen = {name: list(map(asdict, values)) for name, values in listed.items()} | {
        "policy": pool.access.policy(),
        "trust": pool.learning.trust(),
        "standing": {record.id: pool.learning.standing(record.id) for record in records},
        "instructions": [pool.instructions(record.instructions) for record in records if record.instructions],
        "steps": [pool.trajectories.steps(record) for record in records if record.kind == "trajectory"],
        "recalled": [
            sorted(hit.id for hit in pool.agent(name).recall("Morocco", k=20, tenant=tenant))
            for name, tenant in readers
        ],
    }
    return json.loads(json.dumps(seen, default=str))


def export(folder, file):
    command = "import sys; from inms_apps.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", command, "export", file, "--path", folder], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        ticks = iter(range(NOW - 1_000, NOW))
        with open_pool(Path(scratch, "pool"), clock=lambda: next(ticks)) as pool:
            fill(pool)
        with open_pool(Path(scratch, "pool")) as pool:
            Path(scratch, "observed.json").write_text(json.dumps(observe(pool)))
        export(Path(scratch, "pool"), Path(scratch, "export.jsonl"))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
