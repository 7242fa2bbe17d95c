import pytest

from inms.learning.trust import NEWCOMER, Producer, doubts
from tests.learning.made_up import drawn, trained

HONEST = ["ann", "bob", "cy", "di"]


def doubted(write, **shape):
    _, trust = trained(drawn(300, write, **shape))
    return {name for name, doubt in zip(trust, doubts(list(trust.values())), strict=True) if doubt > 0}


@pytest.mark.parametrize(
    "wrong", [lambda topic, random: random.integers(100), lambda topic, random: topic + 1]
)
def test_a_producer_that_the_others_contradict_is_doubted(wrong):
    def write(topic, random):
        if random.random() < 0.3:
            return "mallory", f"topic_{wrong(topic, random)}"
        return random.choice(HONEST), f"topic_{topic}"

    assert doubted(write) == {"mallory"}


@pytest.mark.parametrize("spread", [0.2, 0.8])
def test_a_specialist_is_not_doubted(spread):
    def write(topic, random):
        return "specialist" if topic == 0 else random.choice(HONEST), f"topic_{topic}"

    assert doubted(write, spread=spread) == set()


@pytest.mark.parametrize("right_answers", [3, 1000])
def test_nobody_is_doubted_where_many_answers_are_right(right_answers):
    assert (
        doubted(lambda topic, random: (random.choice(HONEST), f"{random.integers(right_answers)}")) == set()
    )


def test_one_producer_repeating_itself_is_no_consensus():
    assert (
        doubted(lambda topic, random: ("loud", "yes") if random.random() < 0.9 else ("quiet", "no")) == set()
    )


def test_trust_is_lost_and_won_back_by_feedback():
    producer = Producer()
    assert producer.trust == pytest.approx(NEWCOMER)
    for _ in range(5):
        producer = producer.after_feedback(good=False, share=1)
    assert producer.trust < 0.5
    for _ in range(80):
        producer = producer.after_feedback(good=True, share=1)
    assert producer.trust > NEWCOMER


def test_producers_blamed_alike_are_not_set_back():
    assert not doubts([0.3, 0.35]).any()
