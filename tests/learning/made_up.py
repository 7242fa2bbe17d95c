"""Pairs drawn around topics in a small vector space, for tests that need no pool."""

from dataclasses import replace

import numpy as np

from inms.learning.labellers import learn_from_answers
from inms.learning.ranker import Neighbourhood, Ranker
from inms.learning.trust import NEWCOMER, Producer, doubts
from inms.retrieval.search import Candidate

SERVING = replace(Ranker(), trials=100, learned=1.0)


def unit(vector):
    return (np.array(vector) / np.linalg.norm(vector)).astype(np.float32)


def candidate(number, vector, answer, *, author="ann", prompt="", standing=0.0):
    return Candidate(
        id=str(number),
        seq=number,
        prompt=prompt,
        answer=answer,
        author=author,
        domain="general",
        tenant="",
        created_at=0,
        score=None,
        standing=standing,
        space="common",
        unreviewed=False,
        clashed=False,
        **dict.fromkeys(("parent_id", "model", "confidence", "evidence", "expires_at", "sharing", "task")),
        verification="none",
        plausibility=None,
        reviewer=None,
        audience="",
        vector=unit(vector),
        similarity=0,
    )


def around(pair, pool, trust=None):
    near = [other._replace(similarity=float(other.vector @ pair.vector)) for other in pool]
    near = sorted(near, key=lambda other: -other.similarity)[:50]
    doubted = doubts([(trust or {}).get(other.author, NEWCOMER) for other in near])
    return Neighbourhood(pair.prompt, pair.vector, near, doubted, pair.answer)


def drawn(count, write, *, topics=8, spread=0.8):
    """`write(topic, random)` gives the author and the answer."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(topics, 16))
    for number in range(count):
        topic = int(random.integers(topics))
        author, answer = write(topic, random)
        yield candidate(number, centres[topic] + spread * random.normal(size=16), answer, author=author)


def trained(pairs):
    first, *others = pairs
    ranker, producers, pool = Ranker(), {}, [first]
    for pair in others:
        near = around(pair, pool, {name: producer.trust for name, producer in producers.items()})
        ranker = learn_from_answers(ranker, near, weight=1)
        producers[pair.author] = producers.get(pair.author, Producer()).after_pair(pair.author, near)
        pool.append(pair)
    return ranker, {name: producer.trust for name, producer in producers.items()}
