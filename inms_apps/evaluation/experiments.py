"""The experiments on a pool that stands still. Those on a pool that grows are in `growth`."""

from itertools import zip_longest

from inms_apps.evaluation.baselines import at_random, by_bm25, no_memory
from inms_apps.evaluation.bench import Bench, NotApplicableError
from inms_apps.evaluation.pools import REFERENCE, everything_in, recall_from
from inms_apps.evaluation.results import Comparison
from inms_apps.models import public_name

_MOST_SHOTS = 5


def shots(bench: Bench) -> Comparison:
    name, fewest = bench.domain.name, 0 if bench.options.models else 1
    with bench.pools.open(name, [(REFERENCE, bench.references)]) as pool:
        arms = [
            bench.arm(
                f"k = {k}",
                recall_from(pool, name),
                k=k,
                series="shared memory",
                step=k,
                versus=[f"k = {fewer}" for fewer in sorted({fewest, k - 1}) if fewer < k],
            )
            for k in range(fewest, _MOST_SHOTS + 1)
        ]
    return Comparison(
        title="How many memories to show",
        method="The pool holds the seed and stream pairs. Each question gets its best k.",
        arms=arms,
        step_name="Memories shown",
    )


def retrievers(bench: Bench) -> Comparison:
    name, pairs = bench.domain.name, [(REFERENCE, bench.references)]
    arms = [bench.arm("none", no_memory)] if bench.options.models else []
    with bench.pools.open(name, pairs, learn=False) as pool:
        memories = everything_in(pool)
        arms += [
            bench.arm("random", at_random(memories), versus=["none"]),
            bench.arm("BM25", by_bm25(memories), versus=["none", "random"]),
            bench.arm("frozen", recall_from(pool, name), versus=["none", "random", "BM25"]),
        ]
    with bench.pools.open(name, pairs) as pool:
        arms.append(
            bench.arm("learned", recall_from(pool, name), versus=["none", "random", "BM25", "frozen"])
        )
        serving = pool.learning.status(name).serving
    return Comparison(
        title="Which memories to show",
        method=f"The pool holds {len(memories)} seed and stream pairs. Frozen is dense retrieval with learning "
        f"off. Learned is the default, after one pass over the pool; its guard served the {serving} ranking.",
        arms=arms,
    )


def pools(bench: Bench) -> Comparison:
    if not bench.other_domains:
        raise NotApplicableError("It needs a folder that holds two or more domains.")
    name = bench.domain.name
    others = [[*domain.seed, *domain.stream] for domain in bench.other_domains]
    # In turns, so that the retriever does not learn last, and most, from one domain.
    mixed = [example for turn in zip_longest(bench.references, *others) for example in turn if example]
    with bench.pools.open(name, [(REFERENCE, bench.references)]) as pool:
        own = bench.arm("pool per domain", recall_from(pool, name))
    with bench.pools.open("general", [(REFERENCE, mixed)]) as pool:
        recall = recall_from(pool, "general")
        at_home = {example.prompt for example in bench.references}
        hits = [
            hit for question in bench.questions for hit in recall(question.example.prompt, bench.options.k)
        ]
        counts = {"memories from other domains": sum(hit.prompt not in at_home for hit in hits)}
        single = bench.arm("single pool", recall, versus=[own.label], counts=counts)
    return Comparison(
        title="A pool per domain, or one for all",
        method=f"The domain's {len(bench.references)} pairs alone, and among all domains' {len(mixed)}.",
        arms=[own, single],
    )


def models(bench: Bench) -> Comparison:
    names = bench.options.models
    if len(names) < 2:
        raise NotApplicableError("It needs --model two or more times.")
    domain, stream = bench.domain.name, bench.stream
    with bench.pools.open(domain, [(REFERENCE, bench.domain.seed)]) as pool:
        recalled = [recall_from(pool, domain)(example.prompt, bench.options.k) for example in stream]
    short = _short_names(names)
    made = {REFERENCE: stream}
    for maker in names:
        replies = zip(stream, bench.answer(stream, recalled, maker), strict=True)
        made[short[maker]] = [
            asked._replace(answer=reply.text) for asked, reply in replies if not reply.cut_off
        ]
    arms = []
    for user in names:
        alone, own = f"{short[user]} alone", f"{short[user]} with memories by {short[user]}"
        arms.append(bench.arm(alone, no_memory, model=user))
        for maker, examples in made.items():
            label = f"{short[user]} with memories by {maker}"
            with bench.pools.open(domain, gate=maker != REFERENCE) as pool:
                verdicts = pool.agent("maker", domain=domain).remember_many(examples)
                pool.flush()
                counts = {"pairs in the pool": sum(verdict.status == "accepted" for verdict in verdicts)}
                versus = [other for other in (alone, own) if other != label]
                arms.append(
                    bench.arm(label, recall_from(pool, domain), model=user, versus=versus, counts=counts)
                )
    return Comparison(
        title="Memories made by one model, used by another",
        method=f"Each model answers {len(stream)} stream questions with the seed pairs as memories. A pool "
        "holds only one model's answers that pass the gate, or the references to the same questions.",
        arms=arms,
    )


def _short_names(names: tuple[str, ...]) -> dict[str, str]:
    short = {name: public_name(name).replace("#", "/").rpartition("/")[2] for name in names}
    distinct = len(set(short.values()) - {"", REFERENCE}) == len(names)
    return short if distinct else {name: public_name(name) for name in names}
