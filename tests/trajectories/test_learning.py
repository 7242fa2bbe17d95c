import json
import random
import subprocess
import sys

import lightgbm
import numpy as np
import pytest

from inms import maintenance
from inms.trajectories import rankers
from inms.trajectories.evidence import Evidence, LabelGroup, Outcome, Use
from tests.command.running import fast_default_embedder, inms  # noqa: F401
from tests.storage.conftest import postgres  # noqa: F401
from tests.trajectories.made_up import HALL, STEPS, TRIP, errands, record_errands, roll_out_errands, solved


def by_author(pool):
    return {each.author: each for each in pool.trajectories.attribution()}


def test_roll_outs_teach_every_ranker_and_a_withdrawn_run_teaches_none(pool, open_pool, alice, bob, tmp_path):
    ids = record_errands(alice)
    roll_out_errands(bob)
    assert solved(bob) < 0.6
    report = pool.trajectories.train()
    assert report.serving in rankers.KINDS
    assert report.labels == 200
    assert [solved(bob, ranker=kind) for kind in rankers.KINDS] == [1, 1, 1]
    assert by_author(pool)["alice"].lift == pytest.approx(0.2, abs=0.1)

    maintenance.backup(tmp_path / "backup", tmp_path / "pool")
    maintenance.restore(tmp_path / "backup", tmp_path / "copy")
    serve = f"""
import sys
sys.modules["sklearn"] = sys.modules["lightgbm"] = None
from inms import SharedMemory, testing
from tests.trajectories.made_up import solved
print(solved(SharedMemory({str(tmp_path / "copy")!r}, embedder=testing.FastEmbedder()).agent("bob")))
"""
    assert subprocess.check_output([sys.executable, "-c", serve], text=True).strip() == "1.0"

    done = pool.retract(ids[5:])
    assert pool.trajectories.status().serving == "dense"
    pool.undo(done.id)
    assert open_pool().trajectories.status() == report
    for id in ids[5:]:
        pool.forget(id)
    pool.purge()
    assert pool._parts._trajectory_store.trained("general") is None
    assert pool.trajectories.train().labels < 100


def test_logged_outcomes_teach_against_held_out_runs(open_pool):
    pool = open_pool(holdout=0.2)
    record_errands(pool.agent("alice"))
    bob, outcomes = pool.agent("bob"), {True: [], False: []}
    for task, right in errands(0, 150):
        found = bob.guide(task, [], HALL, actions=[right, "wait"], run_id=task)
        success = found is not None and found.steps[0].action == right
        outcomes[found is not None].append(success)
        bob.record(task, [(HALL, "wait")], reward=0.4 * success, run_id=task)
    alice = by_author(pool)["alice"]
    assert 15 < len(outcomes[False]) < 55
    assert alice.consumers == {"bob": len(outcomes[True])}
    assert alice.lift == pytest.approx(0.4 * np.mean(outcomes[True]))
    assert pool.trajectories.train().serving != "dense"
    assert solved(bob) == 1


def test_dense_order_serves_if_no_ranker_beats_it():
    chance = np.random.default_rng(0)
    label_groups = [
        LabelGroup(str(n), [({"similarity": s, "noise": chance.random()}, s) for s in chance.random(5)])
        for n in range(30)
    ]
    chosen = rankers.choose_ranker(label_groups)
    assert chosen.serving == "dense"
    assert set(json.loads(json.dumps(chosen.models))) == set(rankers.KINDS)
    assert rankers.choose_ranker(label_groups[:5]).scores == {}


def test_stored_trees_score_as_lightgbm_does():
    chance = np.random.default_rng(0)
    rows, new = chance.normal(size=(300, 4)), chance.normal(size=(50, 4))
    settings = {"verbosity": -1, "num_threads": 1, "use_missing": False}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, rows[:, 0] * rows[:, 1]), 20)
    stored = {"features": [], "mean": [0], "scale": [1], "trees": rankers.flattened(booster.dump_model())}
    assert rankers.Ranker(stored).score_rows(new) == pytest.approx(booster.predict(new))


def test_a_producer_whose_runs_mislead_sinks(pool, alice, bob):
    alice.record(TRIP + " soon", STEPS, success=True)
    pool.agent("mallory").record(TRIP, [("", "cancel({})")], success=True)
    authors = []
    for _ in range(14):
        found = bob.guide(TRIP, [], "")
        authors.append(found.author)
        bob.record(TRIP, found.steps, reward=0.45 if found.author == "alice" else 0)
    assert (authors[0], authors[-4:]) == ("mallory", ["alice"] * 4)
    assert [by_author(pool)[name].doubted for name in ("alice", "mallory")] == [False, True]
    assert bob.shortlist(TRIP, [], "")[-1].author == "mallory"


def test_producers_are_not_blamed_because_failures_run_longer():
    chance = random.Random(0)
    outcomes = [
        Outcome(
            "bob", "task", won, [Use("", chance.choice("abcdef"), n, None) for n in range(2 if won else 12)]
        )
        for won in [True, False] * 100
    ]
    assert Evidence(outcomes, []).doubted == set()


def test_roll_outs_expose_a_misleading_producer_and_can_clear_it(pool, alice, bob):
    alice.record(TRIP + " soon", STEPS[:1], success=True)
    pool.agent("mallory").record(TRIP, [("", "cancel({})")], success=True)
    for helpful in ("alice", "mallory"):
        for _ in range(6):
            bob.roll_out(TRIP, [], "", lambda _, found, by=helpful: found is not None and found.author == by)
        assert bob.guide(TRIP, [], "").author == helpful


def test_lift_is_against_the_same_consumer_without_guidance(pool, alice, bob):
    alice.record(TRIP, STEPS, success=True)
    pool.agent("carol").guide(TRIP, [], "")
    bob.guide(TRIP, [], "")
    bob.guide(TRIP, STEPS[:1], STEPS[1][0])
    bob.record(TRIP, STEPS[:2], reward=0.9)
    assert by_author(pool)["alice"].lift is None
    bob.record(TRIP, STEPS[:1], reward=0.2)
    first, second = pool.trajectories.attribution()
    assert (first.author, first.runs, first.uses, first.consumers) == ("alice", 1, 3, {"bob": 2, "carol": 1})
    assert (first.lift, first.measured) == (pytest.approx(0.7), 1)
    assert (second.author, second.uses) == ("bob", 0)


def test_the_commands(inms, open_pool):  # noqa: F811
    pool = open_pool(path=None, embedder=None)
    assert "No run is shared" in inms("trajectories", "attribution").out
    assert "too few" in inms("trajectories", "train").out
    record_errands(pool.agent("alice"))
    roll_out_errands(pool.agent("bob"), 12)
    serving = inms("trajectories", "train", "--json").json["serving"]
    assert serving == pool.trajectories.status().serving != "dense"
    assert f"served by: {serving}" in inms("trajectories", "status").out
    assert inms("trajectories", "attribution", "--json").json[0]["measured"] == 12


def test_every_query_runs_on_postgres(open_pool, postgres):  # noqa: F811
    pool = open_pool(ledger_url=postgres.new_database())
    ids, bob = record_errands(pool.agent("alice")), pool.agent("bob")
    roll_out_errands(bob, 12, tenant="acme")
    bob.record(TRIP, STEPS, success=False)
    bob.guide(TRIP, [], "")
    bob.record(TRIP, STEPS)
    assert pool.trajectories.train().serving != "dense"
    assert (by_author(pool)["alice"].measured, solved(bob)) == (13, 1)
    pool.forget(tenant="acme")
    pool.forget(ids[0])
    pool.purge()
    assert pool.trajectories.status().trained_at is None
