"""The rules on duplicates, quotas, conflicts and retries, with no database."""

from dataclasses import replace

import pytest

from inms import ModelError, StorageError
from inms.access.rights import SpaceRules, quota_refusal
from inms.ingest.duplicates import Conditions, RetractedCopy, StoredPair, existing_verdict
from inms.ingest.retries import may_ask_again, retry_delay
from inms.moderation.conflict_rules import Resolution, Side, Succession, resolve, status_after_change
from inms.runtime.model_calls import NoReplyError, RateLimitedError
from inms.types import Pair

OFFERED = Pair(id="new", prompt="Q", answer="A", author="bob", domain="d", tenant="", created_at=10)
STORED = StoredPair("old", "accepted", 80, "", None, None, "gate", "alice", 5, False, False, None)


@pytest.mark.parametrize(
    ("stored", "conditions", "status"),
    [
        ({}, {}, "duplicate"),
        ({}, {"kept_since": 6}, None),
        ({}, {"kept_since": 6, "from_file": True}, "duplicate"),
        ({"unreviewed": True}, {}, None),
        ({"status": "rejected"}, {}, "rejected"),
        ({"status": "rejected"}, {"gate": "another"}, None),
        ({"status": "rejected", "reviewer": "eve"}, {"gate": "another"}, "rejected"),
        ({"status": "superseded"}, {}, None),
        ({"status": "superseded"}, {"from_file": True}, "duplicate"),
        ({"status": "failed"}, {}, None),
    ],
)
def test_a_pair_that_is_offered_again(stored, conditions, status):
    verdict = existing_verdict(
        STORED._replace(**stored), OFFERED, Conditions(**{"gate": "gate"} | conditions)
    )
    assert (verdict and verdict.status) == status


@pytest.mark.parametrize(
    ("by_id", "author", "barred"), [(True, "bob", True), (False, "alice", True), (False, "bob", False)]
)
def test_a_retracted_pair_is_barred_to_its_author_or_if_it_was_named(by_id, author, barred):
    stored = STORED._replace(status="retracted")
    verdict = existing_verdict(
        stored, replace(OFFERED, author=author), Conditions("gate"), [RetractedCopy(stored, by_id)]
    )
    assert (verdict is not None) is barred


@pytest.mark.parametrize(
    ("quota", "stored", "is_full"), [(None, 10**9, False), (2, 1, False), (2, 2, True), (0, 0, True)]
)
def test_a_quota(quota, stored, is_full):
    assert (quota_refusal(SpaceRules("common", "operator", quota=quota), stored) is not None) is is_full


@pytest.mark.parametrize(
    ("strategy", "new", "expected"),
    [
        ("flag", Side("new", 2, 2, False), Resolution()),
        ("review", Side("new", 2, 2, False), Resolution(hold_for_review=True)),
        ("newest", Side("new", 2, 2, False), Resolution(winner="new", losers=["old"])),
        ("newest", Side("new", 0, 2, False), Resolution(winner="old", losers=["new"])),
        ("newest", Side("new", 2, 2, True), Resolution(hold_for_review=True)),
        ("prevail", Side("new", 0, 2, False), Resolution(winner="new", losers=["old"])),
    ],
)
def test_who_wins_a_conflict(strategy, new, expected):
    assert resolve(strategy, new, [Side("old", 1, 1, False)]) == expected


@pytest.mark.parametrize(
    ("winner", "loser"), [("accepted", "superseded"), ("forgotten", "superseded"), ("retracted", "accepted")]
)
def test_a_loser_comes_back_only_when_its_winner_is_withdrawn(winner, loser):
    known = {"winner": Succession("winner", winner, None, False)}
    assert status_after_change(Succession("loser", "superseded", "winner", False), known) == loser


def test_retries():
    def attempts(error):
        return next(number for number in range(1, 100) if not may_ask_again(error, number))

    errors = (ModelError(""), RateLimitedError(""), NoReplyError(""), StorageError(""))
    assert [attempts(error) for error in errors] == [2, 5, 1, 1]
    assert [retry_delay(failures) / 60 for failures in range(4)] == [1, 4, 16, 64]
