import json
import random
import subprocess
import sys
import threading

import pytest

from inms import InputError, SettingsError, maintenance
from inms.runtime import failures
from inms.testing import FastEmbedder

FILLER = [f"word{number}" for number in range(40)]


def questions(count, seed=0):
    """One word decides the answer, and the filler around it misleads a plain search."""
    chance = random.Random(seed)
    topics = chance.choices(range(6), k=count)
    return [(" ".join([f"t{topic}", *chance.sample(FILLER, 5)]), f"answer_{topic}") for topic in topics]


def recalled(pool, **options):
    return [
        [hit.answer for hit in pool.agent("bob").recall(prompt, **options)] for prompt, _ in questions(40, 1)
    ]


def precision(pool):
    found = zip(recalled(pool), questions(40, 1), strict=True)
    return sum(answers.count(right) for answers, (_, right) in found) / 120


def load(pool, pairs, **options):
    verdicts = pool.agent("ann").remember_many(pairs, **options)
    assert pool.flush()
    return verdicts


@pytest.fixture
def trained(open_pool):
    pool = open_pool(judge="none")
    load(pool, questions(150))
    return pool


def test_accepted_pairs_improve_recall(trained, open_pool):
    assert trained.learning.status().updates == 149
    assert precision(trained) > precision(open_pool(learn=False)) + 0.15


def test_each_domain_has_its_own_ranker(trained):
    assert trained.learning.status("plans").updates == 0
    assert recalled(trained, domains="*") == recalled(trained)


def test_a_new_pool_ranks_as_frozen(open_pool):
    pool = open_pool(judge="none")
    load(pool, questions(15))
    assert recalled(pool) == recalled(open_pool(learn=False))


def test_learning_needs_no_flush(open_pool):
    with open_pool(judge="none") as pool:
        pool.agent("ann").remember_many(questions(10))
    assert open_pool().learning.status().updates == 9


def test_nothing_is_learned_while_it_is_off_and_all_of_it_later(open_pool):
    with open_pool(judge="none", learn=False) as pool:
        load(pool, questions(10))
        assert pool.learning.status().updates == 0
    pool = open_pool()
    pool.flush()
    assert pool.learning.status().updates == 9


def test_weights_survive_a_restart_in_another_process(trained, tmp_path):
    expected = recalled(trained)
    trained.close()
    script = (
        "import json, sys; from inms import SharedMemory; from inms.testing import FastEmbedder\n"
        "bob = SharedMemory(sys.argv[1], embedder=FastEmbedder()).agent('bob')\n"
        "print(json.dumps([[hit.answer for hit in bob.recall(prompt)] for prompt in sys.argv[2:]]))"
    )
    command = [sys.executable, "-c", script, tmp_path / "pool", *(prompt for prompt, _ in questions(40, 1))]
    assert json.loads(subprocess.check_output(command)) == expected


def test_two_learners_take_each_pair_once(open_pool):
    pools = [open_pool(judge="none") for _ in range(2)]
    threads = [threading.Thread(target=load, args=(pool, questions(40, n))) for n, pool in enumerate(pools)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pools[0].learning.status().updates == 79


def test_a_rollback_reaches_an_open_reader_and_can_be_undone(trained, open_pool):
    reader, before = open_pool(), trained.learning.status()
    learned = recalled(reader)
    trained.learning.rollback(0)
    assert recalled(reader) == recalled(open_pool(learn=False)) != learned
    trained.learning.rollback(before.version)
    assert recalled(reader) == learned
    assert [checkpoint.updates for checkpoint in reader.learning.history()[-3:]] == [149, 0, 149]


@pytest.mark.parametrize("version", [99, "0", None])
def test_an_unknown_version_is_refused(pool, version):
    with pytest.raises(InputError, match=r"no version .*history"):
        pool.learning.rollback(version)


def test_retraining_leaves_no_trace_of_forgotten_pairs(open_pool, tmp_path):
    pool, clean = open_pool(judge="none"), open_pool(judge="none", path=tmp_path / "clean")
    wrong = pool.agent("mallory").remember_many([(prompt, "wrong") for prompt, _ in questions(10, 2)])
    load(pool, questions(30))
    load(clean, questions(30))
    for verdict in wrong:
        pool.forget(verdict.id)
    pool.learning.retrain()
    pool.flush()
    assert pool.learning.trust() == clean.learning.trust()
    assert pool.learning.status().weights == pytest.approx(clean.learning.status().weights, abs=1e-3)


def test_a_change_of_embedder_drops_the_weights(trained, open_pool, tmp_path):
    old, embedder = trained.learning.status(), FastEmbedder(size=64)
    trained.close()
    maintenance.reembed(embedder, tmp_path / "pool")
    pool = open_pool(embedder=embedder)
    assert (pool.learning.status().updates, pool.learning.trust()) == (0, {})
    assert recalled(pool) == recalled(open_pool(embedder=embedder, learn=False))
    pool.flush()
    assert old.version not in [checkpoint.version for checkpoint in pool.learning.history()]
    assert pool.learning.status().updates == old.updates


def test_a_backup_keeps_what_was_learned(trained, open_pool, tmp_path):
    maintenance.backup(tmp_path / "copy", tmp_path / "pool")
    assert open_pool(path=tmp_path / "copy").learning.history() == trained.learning.history()


@pytest.mark.real_models
def test_learning_helps_the_default_embedder_on_real_questions(open_pool, shared_data):
    lines = (shared_data / "banking77" / "stream.jsonl").read_text(encoding="utf-8").splitlines()
    pairs = [(row["prompt"], row["answer"]) for row in map(json.loads, lines[:500])]

    def right(pool):
        return sum(
            hit.answer == answer for prompt, answer in pairs[400:] for hit in pool.agent("bob").recall(prompt)
        )

    pool = open_pool(judge="none", embedder=None)
    load(pool, pairs[:400])
    assert right(pool) > 1.1 * right(open_pool(embedder=None, learn=False))


class Labeller:
    """Finds an example helpful when it has the pair's answer."""

    def __init__(self):
        self.asked = []

    def __call__(self, prompt):
        (material,) = [json.loads(line) for line in prompt.splitlines() if line.startswith('{"question"')]
        self.asked.append(material)
        examples = material["examples"].items()
        return json.dumps({n: 0.1 if e["answer"] == material["answer"] else 0.9 for n, e in examples})


def test_the_default_labeller_calls_no_model(open_pool):
    labeller = Labeller()
    load(open_pool(judge="none", llm=labeller), questions(10))
    assert labeller.asked == []


def test_the_papers_labeller_asks_once_a_pair_about_ten_examples(open_pool):
    labeller = Labeller()
    pool = open_pool(judge="none", llm=labeller, labeller="llm")
    load(pool, questions(60))
    assert len({material["question"] for material in labeller.asked}) == len(labeller.asked) > 50
    assert len(labeller.asked[-1]["examples"]) == 10
    assert pool.learning.status().weights != pool.learning.history()[0].weights


def test_the_labeller_sees_no_other_tenant_domain_or_forgotten_pair(open_pool):
    labeller = Labeller()
    pool = open_pool(judge="none", llm=labeller, labeller="llm")

    def refunds(name):
        return [(f"退款需要几天 {name} {n}", f"{name} {n}") for n in range(3)]

    gone, *_ = load(pool, refunds("common"))
    load(pool, refunds("acme"), tenant="acme")
    pool.agent("ann", domain="other").remember_many(refunds("elsewhere"))
    pool.forget(gone.id)
    load(pool, [("退款多久", "三天")], tenant="globex")
    assert {example["answer"] for example in labeller.asked[-1]["examples"].values()} == {
        "common 1",
        "common 2",
    }


def test_another_tenants_pairs_are_not_neighbours(open_pool):
    pool = open_pool(judge="none")
    for number, pair in enumerate(questions(5)):
        load(pool, [pair], tenant=f"tenant{number}")
    assert pool.learning.status().updates == 0


def test_a_broken_labeller_is_counted_and_the_answers_teach_instead(open_pool):
    before = failures.counts().get("labelling", 0)
    pool = open_pool(judge="none", llm=lambda prompt: "I cannot say.", labeller="llm")
    load(pool, questions(12))
    assert pool.stats().failures["labelling"] > before
    assert pool.learning.status().updates == 11


def test_a_slow_labeller_holds_up_neither_recall_nor_a_rollback(open_pool):
    asked, release, labeller = threading.Event(), threading.Event(), Labeller()

    def slow(prompt):
        asked.set()
        release.wait(60)
        return labeller(prompt)

    with open_pool(judge="none") as earlier:
        load(earlier, questions(30))
    pool = open_pool(judge="none", llm=slow, labeller="llm")
    pool.agent("ann").remember("t1 t2 word1 word2", "answer_1")
    assert asked.wait(60)
    assert len(pool.agent("bob").recall("t1")) == 3
    pool.learning.rollback(0)
    release.set()
    pool.flush()
    assert pool.learning.status().updates == 1


def test_the_papers_labeller_needs_a_model(open_pool):
    with pytest.raises(SettingsError, match="llm="):
        open_pool(llm=None, labeller="llm")
