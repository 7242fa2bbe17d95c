import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inms_apps.datasets import Example
from inms_apps.evaluation import spoiling, statistics
from inms_apps.evaluation.metrics import Scorer, read_grade
from inms_apps.evaluation.options import Metric, Options
from inms_apps.evaluation.overlap import token_f1, tokenize
from inms_apps.models import Reply


def score(metric, reference, *answers):
    return Scorer(Options(), None).scores(metric, [(Example("?", reference), answer) for answer in answers])


@pytest.mark.parametrize(
    ("answer", "reference", "f1"),
    [
        ("The CAT, sat!", "the cat sat", 1),
        ("a a a b", "a c", 1 / 3),
        ("大漠孤烟直，", "大漠落日圆。", 0.4),
        ("用Python写", "python", 0.5),
        ("", "a", 0),
        ("?!", "...", 0),
    ],
)
def test_token_f1(answer, reference, f1):
    assert token_f1(answer, reference) == pytest.approx(f1)


def test_vowel_signs_do_not_split_a_word():
    assert tokenize("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]


@given(st.text(), st.text())
def test_token_f1_is_symmetric_and_bounded(one, other):
    assert 0 <= token_f1(one, other) == token_f1(other, one) <= token_f1(one, one) == 1


def test_rouge_minds_order_and_reads_chinese():
    assert score(Metric.ROUGE_2, "大漠孤烟直", "大漠落日圆", "直烟孤漠大", "") == pytest.approx([25, 0, 0])
    assert score(Metric.ROUGE_L, "a b c d", "a c x d", "d c b a") == pytest.approx([75, 25])


@pytest.mark.real_models
def test_bertscore_prefers_a_paraphrase():
    reference = "The doctor bought a car."
    same, near, far, empty = score(
        Metric.BERTSCORE, reference, reference, "A physician purchased a vehicle.", "Rain fell", ""
    )
    assert same == pytest.approx(100, abs=0.1)
    assert same > near > far > empty == 0


@pytest.mark.parametrize(
    ("text", "grade"),
    [("7", 0.7), ("**10**", 1), ("Grade: 8/10\nIt is close.", 0.8), ("<think>3 or 4?</think>\n0.", 0)],
)
def test_a_grade_is_read(text, grade):
    assert read_grade(Reply(text, False)) == grade


@pytest.mark.parametrize(
    "text", ["", "85", "-3", "1. The answer is good", "<think>\n7", "It lists 3 cities."]
)
def test_anything_else_is_no_grade(text):
    assert math.isnan(read_grade(Reply(text, False)))


def test_the_interval_matches_the_standard_error():
    scores = np.random.default_rng(1).normal(50, 10, 400)
    estimate = statistics.mean([*scores, math.nan])
    assert (estimate.value, estimate.n) == (pytest.approx(scores.mean()), 400)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * scores.std() / 20, rel=0.08)


def test_pairing_finds_a_small_steady_gain_among_large_differences_between_questions():
    base = [0, 90, 20, 70, 40, 10]
    better, mixed = [score + 1 for score in base], base[::-1]
    pairs = ((better, base), (base, better), (mixed, base), (base, base), (better[:2], base[:2]))
    outcomes = [statistics.outcome(statistics.difference(*pair)) for pair in pairs]
    assert outcomes == ["win", "loss", "tie", "tie", "too few"]


@settings(max_examples=10)
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=6), st.lists(st.integers(0, 4), min_size=1, max_size=6)
)
def test_auc_is_the_share_of_pairs_in_the_right_order(good, bad):
    right = [(g > b) + (g == b) / 2 for g in good for b in bad]
    assert statistics.auc(good, bad).value == pytest.approx(sum(right) / len(right))


def test_no_errors_in_twenty_is_not_certainty():
    assert statistics.rate(0, 20)[:3] == pytest.approx((0, 0, 16.1), abs=0.05)


@pytest.mark.parametrize(
    "spoil", [spoiling.swapped, spoiling.near_miss, spoiling.cut_short, spoiling.scrambled, spoiling.looping]
)
def test_no_spoiled_pair_is_a_good_one(spoil):
    good = [
        Example("a?", "Yes."),
        Example("b?", "Yes."),
        Example("c?", "Go by train, then walk."),
        Example("诗", "大漠孤烟直"),
    ]
    spoiled = spoil(good)
    assert len(spoiled) >= 2
    assert not set(spoiled) & set(good)
