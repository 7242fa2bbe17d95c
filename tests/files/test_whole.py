import json
import os
from datetime import timedelta
from unittest import mock

import pytest

from inms import SharedMemory
from inms.ledger.tables import pairs
from inms.testing import FakeClock, FastEmbedder, ScriptedJudge
from inms.transfer.format import Memory
from inms.transfer.restoring import Restoration
from inms_apps.datasets import read_examples
from tests.files.conftest import SECRET, counts, stored
from tests.storage.conftest import postgres  # noqa: F401

POLICY = {
    "domains": {"facts": {"one_answer": True}, "prices": {"on_conflict": "newest"}},
    "spaces": {"team:desk": {"owner": "ann", "quota": 50}},
    "grants": [{"agent": "bob", "space": "team:desk", "right": "propose", "label": "trial"}],
}
STEPS = [("A shut door.", "open door"), ("A kitchen.", "take apple")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A pool with something of everything, embedded by an object that the command does not have."""
    folder, clock = tmp_path_factory.mktemp("source"), FakeClock()
    with mock.patch.dict(os.environ, {name: "" for name in os.environ if name.startswith("INMS_")}):
        pool = SharedMemory(folder, llm=ScriptedJudge(), embedder=FastEmbedder(), clock=clock, policy=POLICY)

    def write(agent, prompt, answer, **options):
        clock.advance(1.5)
        return agent.remember(prompt, answer, **options).id

    ann, bob, eve = pool.agent("ann", instructions="Be brief."), pool.agent("bob"), pool.agent("eve")
    guess = write(ann, "Where is Rome?", "In Italy, I think.", confidence=0.3, evidence="a map", model="m")
    gone = write(bob, "How do I reach Rome?", "A night train goes from Vienna.", derived_from=[guess])
    write(bob, "What does the train cost?", "About ninety euros with a bed.", derived_from=[gone])
    pool.forget(gone)
    pool.feedback(guess, True)
    note = write(ann, "My notes?", "Call the bank.", space="private")
    ann.hand_over([note], to="bob", expires=timedelta(days=36_500))
    write(ann, "The desk's code?", "Behind the plant.", space="team:desk")
    write(bob, "The desk's hours?", "Ten to six.", space="team:desk")
    write(pool.agent("night", role="background"), "A guess?", "Nobody has reviewed this.")
    write(eve, "Where is Oslo?", "In Norway.")
    write(eve, "Where is Bern?", "On the moon.")
    pool.retract(author="eve", reason="careless")
    write(ann, "Where is Oslo?", "In Norway.")
    for domain in ("facts", "prices"):
        for answer in ("It costs 5 euros.", "It costs 9 euros."):
            write(pool.agent("ann", domain=domain), "What does a ticket cost?", answer)
    pool.review.reject(write(bob, "The desk's boss?", "Nobody.", space="team:desk"), reason="untrue")
    ann.record("Fetch an apple.", STEPS, success=True, run_id="run-1")
    write(pool.agent("ann", domain="sales"), "Our plan?", "Gold.", tenant="acme")
    pool.access.grant("zoe", "team:desk", "read")
    with pool:
        yield pool


@pytest.fixture
def file(source, inms, tmp_path):
    assert inms("export", tmp_path / "all.jsonl", "--path", source._settings.path).code == 0
    return tmp_path / "all.jsonl"


def lines(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def rewrite(file, entries):
    file.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def occupy():
    with SharedMemory(judge="none") as pool:
        return pool.agent("zoe").remember("Where is Lima?", "In Peru.").id


def answers(pool, agent, **options):
    return {hit.answer for hit in pool.agent(agent).recall("Where?", k=50, domains="*", **options)}


def test_an_export_comes_back_whole_under_another_embedder(inms, source, file):
    assert counts(inms("import", file, "--dry-run", "--json")) == {"new": 16}
    done = inms("import", file, "--json")
    assert (done.code, counts(done), done.json["notes"]) == (0, {"restored": 16}, [])
    assert inms("export").out == file.read_text("utf-8")
    records = stored()
    assert records == {id: source.get(id) for id in records}
    assert {r.status for r in records.values()} == {
        "accepted",
        "review",
        "retracted",
        "superseded",
        "rejected",
    }
    assert counts(inms("import", file, "--json")) == {"duplicate": 16}
    with SharedMemory(policy=POLICY) as pool:
        for agent in ("ann", "bob", "eve"):
            assert answers(pool, agent) == answers(source, agent)
        assert "Gold." in answers(pool, "eve", tenant="acme") - answers(pool, "eve")
        assert pool.agent("bob").guide("Fetch an apple.", [], "A shut door.").steps[0] == STEPS[0]
        assert [pool.trace(id) for id in records] == [source.trace(id) for id in records]
        assert pool.review.conflicts() == source.review.conflicts() != []
        assert pool.access.grants() == source.access.grants()
        assert pool.access.spaces() == source.access.spaces()
        pool.review.approve(pool.review.queue()[0].id)
        assert pool.undo(source.retractions()[0].id) == 2
        assert "On the moon." in answers(pool, "eve")
    assert inms("doctor", "--no-repair").code == 0


def test_it_goes_into_postgres_and_out_again(inms, file, postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("INMS_LEDGER_URL", postgres.new_database())
    assert counts(inms("import", file, "--dry-run", "--json")) == {"new": 16}
    assert counts(inms("import", file, "--json")) == {"restored": 16}
    assert counts(inms("import", file, "--dry-run", "--json")) == {"duplicate": 16}
    assert sorted(inms("export").out.splitlines()) == sorted(file.read_text("utf-8").splitlines())


def test_a_new_pool_under_the_same_policy_gets_the_grants_made_by_hand(inms, file):
    with SharedMemory(policy=POLICY) as pool:
        assert inms("import", file, "--json").json["notes"] == []
        assert "Behind the plant." in answers(pool, "zoe") - answers(pool, "eve")


def test_every_column_of_a_memory_is_exported_or_made_again():
    made_again = {"seq", "fingerprint", "vector", "owner", "failures", "retry_at", "parent_id", "clashed"}
    assert set(pairs.c.keys()) == set(Memory.columns()) | made_again


@pytest.mark.parametrize("options", [(), ("--trusted",)])
def test_what_a_pool_has_forgotten_or_retracted_stays_out_and_is_named(inms, file, options):
    inms("import", file)
    with SharedMemory() as pool:
        pool.forget(tenant="acme")
        pool.purge()
        pool.retract([record.id for record in pool.records() if "Italy" in record.answer])
    before = stored()
    done = inms("import", file, "--json", *options)
    assert [row["reason"] for row in done.json["not_taken"]] == [
        "This pool has retracted it, and that stands.",
        "This pool has forgotten it, and that stands.",
    ]
    assert stored() == before


def test_a_pool_with_memories_believes_neither_verdicts_nor_rules(inms, file, monkeypatch):
    occupy()
    monkeypatch.setattr(
        "inms_apps.cli.importing.judge_named", lambda name: lambda p, answer: "Italy" not in answer
    )
    done = inms("import", file, "--json")
    assert "go through its gate" in done.json["notes"][0]
    reasons = " ".join(row["reason"] for row in done.json["not_taken"])
    for expected in (
        "It scored 0",
        "no space 'team:desk'",
        "Its status is retracted",
        "Its status is review",
    ):
        assert expected in reasons
    with SharedMemory() as pool:
        assert (pool.access.policy(), pool.access.grants()) == ({}, [])
        assert "Call the bank." in answers(pool, "ann") - answers(pool, "bob")
        assert "Nobody has reviewed this." not in answers(pool, "ann")
    assert "accepted" not in counts(inms("import", file, "--json"))


def test_trusted_merges_but_changes_no_rule_that_the_pool_has(inms, file):
    occupy()
    with SharedMemory() as pool:
        pool.access.set_space("team:desk", everyone="read")
    done = inms("import", file, "--trusted", "--json")
    assert (done.code, counts(done)) == (1, {"restored": 13, "refused": 3})
    assert "closed in the file, but open to everyone" in done.json["not_taken"][0]["reason"]
    with SharedMemory() as pool:
        assert pool.access.policy() == {}
        assert [grant.space for grant in pool.access.grants()] == [None]


def test_a_line_added_to_a_pools_own_export_meets_the_gate(inms, file):
    inms("import", file)
    entries = lines(file)
    added = next(entry for entry in entries if entry["type"] == "memory") | {"id": "x", "answer": "In Lazio."}
    rewrite(file, [*entries, added])
    inms("import", file)
    assert stored()["x"].judge == "local"


def test_an_import_that_was_cut_short_goes_on(inms, file, monkeypatch):
    write = Restoration._write_memories

    def only_once(self, batch):
        if stored():
            raise OSError(28, "No space left on device")
        return write(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr("inms.transfer.restoring.BATCH", 7)
        patch.setattr(Restoration, "_write_memories", only_once)
        assert inms("import", file).code == 1
    assert counts(inms("import", file, "--json")) == {"duplicate": 7, "restored": 9}
    assert inms("export").out == file.read_text("utf-8")


def test_a_bad_memory_costs_only_its_line(inms, file):
    entries = lines(file)
    at = [number for number, entry in enumerate(entries) if entry["type"] == "memory"]
    faults = [{"answer": SECRET}, {"Tenant": "acme"}, {"created_at": "soon"}, {"kind": "trajectory"}]
    for number, fault in zip(at, faults, strict=False):
        entries[number] |= fault
    rewrite(file, entries)
    done = inms("import", file, "--trusted", "--json")
    assert (done.code, counts(done)) == (1, {"restored": 12, "refused": 4})
    assert [row["line"] - 1 for row in done.json["not_taken"]] == at[:4]
    assert SECRET not in done.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: entries[:-1], "cut short"),
        (lambda entries: entries[1:], "No row of"),
        (lambda entries: entries * 2, "several exports"),
        (lambda entries: [entries[0] | {"version": 3}, *entries[1:]], "version 3"),
        (
            lambda entries: [entries[0], entries[1] | {"everyone": "all"}, *entries[2:]],
            "line 2: Its 'everyone'",
        ),
    ],
)
def test_an_export_whose_rules_may_be_missing_is_refused_whole(inms, file, tmp_path, change, message):
    rewrite(file, change(lines(file)))
    done = inms("import", file)
    assert (done.code, message in done.err) == (2, True)
    assert not (tmp_path / "default-pool").exists()


def test_a_tenants_export_has_nothing_of_the_others(inms, source, tmp_path):
    inms("export", tmp_path / "acme.jsonl", "--tenant", "acme", "--path", source._settings.path)
    assert [entry["answer"] for entry in lines(tmp_path / "acme.jsonl") if "answer" in entry] == ["Gold."]
    assert {entry["type"] for entry in lines(tmp_path / "acme.jsonl")} == {
        "inms-export",
        "space",
        "grant",
        "memory",
        "end",
    }


def test_an_export_that_powershell_saved_serves_evaluation_too(file, source):
    file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert sorted(read_examples(file)) == sorted(
        (record.prompt, record.answer) for record in source.records()
    )
