"""The rule for when a draft stands, on made-up drafts whose one signal is their true log-odds."""

import math
from random import Random

import pytest

from inms.teaching.calibration import WINDOW, Call, calibrate


def run(quality, count, odds_of, calls=None, seed=0):
    """Gives the calls, and for each whether its answer agreed and whether the teacher gave it."""
    chance, calls, results = Random(seed), calls or [], []
    for number in range(count):
        if number % 10 == 0:
            calibration = calibrate(calls[-WINDOW:], quality)
        signal = chance.gauss(1, 1)
        agrees = chance.random() < 1 / (1 + math.exp(-odds_of(signal)))
        estimate = calibration.chance([signal])
        could_stand = estimate is not None and estimate >= calibration.threshold
        stands = could_stand and chance.random() >= calibration.audit_rate
        audit_rate = calibration.audit_rate if could_stand else None
        calls.append(Call(str(len(calls)), [signal], estimate, audit_rate, None if stands else agrees))
        results.append((agrees or not stands, not stands))
    return calls, results


def shares(results):
    return [sum(column) / len(results) for column in zip(*results, strict=True)]


@pytest.mark.parametrize("quality", [0.9, 0.95, 0.99])
def test_the_quality_delivered_is_the_quality_asked_for(quality):
    streams = [run(quality, 1_500, lambda signal: 2 * signal, seed=seed)[1] for seed in range(4)]
    delivered, teacher = shares([result for results in streams for result in results[1_000:]])
    assert quality - 0.015 <= delivered <= quality + 0.03
    assert teacher < 0.8


def test_audits_notice_a_student_that_has_got_worse_with_no_sign_of_it():
    calls, _ = run(0.95, 1_000, lambda signal: 2 + 2 * signal)
    _, results = run(0.95, 600, lambda signal: -2, calls)
    assert shares(results[200:])[0] >= 0.95


def test_a_quality_of_one_leaves_everything_to_the_teacher():
    assert shares(run(1, 300, lambda signal: 9)[1]) == [1, 1]


def test_a_student_that_is_far_behind_is_asked_less_often():
    calls, _ = run(0.95, 300, lambda signal: -9)
    assert calibrate(calls[:100], 0.95).draft_rate == 1 > calibrate(calls, 0.95).draft_rate > 0
