import re
import tomllib
from pathlib import Path

import pytest

from inms import InputError, SettingsError
from inms.access.policy import AgentPolicy, DomainPolicy, GrantPolicy, Policy, SpacePolicy
from tests.governance.common import DAY, LOGIN, REFUNDS, answers, only_on_sqlite

POLICY = """
[spaces."team:support"]
owner = "alice"
quota = 100

[[grants]]
agent = "bob"
space = "team:support"
right = "write"
label = "pilot"
expires = 2023-11-20
"""


def test_a_policy_file_binds_every_process_and_a_new_one_replaces_it(open_pool, tmp_path, clock, monkeypatch):
    file = tmp_path / "policy.toml"
    file.write_text(POLICY)
    unaware = open_pool()
    monkeypatch.setenv("INMS_POLICY", str(file))
    pool = open_pool()
    bob = unaware.agent("bob", space="team:support")
    assert pool.get(bob.remember(*REFUNDS).id).label == "pilot"
    assert (pool.access.apply_policy(file), pool.access.apply_policy(pool.access.policy())) == (False, False)
    by_hand = pool.access.grant("carol", "team:support", "read")
    assert pool.access.apply_policy({"spaces": {"team:support": {"owner": "alice"}}})
    assert (answers(bob), [grant.id for grant in pool.access.grants() if grant.live]) == (set(), [by_hand.id])
    assert pool.access.spaces()[1].quota is None
    pool.access.apply_policy(file)
    assert answers(bob) == {REFUNDS[1]}
    clock.advance(6 * DAY)
    assert bob.remember(*LOGIN).status == "rejected"


@only_on_sqlite
def test_a_policy_as_windows_saves_it_and_people_type_it_is_the_same(pool, tmp_path):
    file = tmp_path / "policy.toml"
    file.write_text(POLICY)
    pool.access.apply_policy(file)
    typed = (
        POLICY.replace('"write"', '"Write"')
        .replace('"team:', '"Team: ')
        .replace("2023-11-20", '"2023-11-20T00:00Z"')
    )
    file.write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert not pool.access.apply_policy(file)


@only_on_sqlite
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POLICY.replace("quota", "qouta").encode(), "spaces.team:support.qouta is not a known key"),
        (POLICY.replace('right = "write"', "").encode(), "grants.1.right is missing"),
        (POLICY.replace("2023-11-20", '"01/02/2024"').encode(), "expires cannot be '01/02/2024'"),
        (POLICY.replace("2023-11-20", "30").encode(), "expires cannot be 30"),
        (POLICY.replace('"alice"', "alice").encode(), "not TOML.*line 3"),
        (POLICY.encode("utf-16"), "not TOML in UTF-8"),
        (POLICY.replace('space = "team:support"', 'space = "team:typo"').encode(), "no space 'team:typo'"),
        (b"#" * 1_000_001, "over 1,000,000 bytes"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_policy_names_its_fault_and_changes_nothing(open_pool, pool, tmp_path, content, message):
    file = tmp_path / "policy.toml"
    file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_pool(policy=file)
    assert (pool.access.policy(), pool.audit()) == ({}, [])


@only_on_sqlite
def test_a_missing_policy_is_an_error(open_pool):
    with pytest.raises(SettingsError, match=r"typo\.toml cannot be read"):
        open_pool(policy="typo.toml")


@only_on_sqlite
def test_the_manuals_policy_is_valid_and_shows_every_key(pool):
    text = re.search(
        r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/policy.md").read_text(), re.DOTALL
    )[1]
    assert pool.access.apply_policy(tomllib.loads(text))
    keys = {
        key
        for section in (Policy, DomainPolicy, AgentPolicy, SpacePolicy, GrantPolicy)
        for key in section.model_fields
    }
    assert keys <= set(re.findall(r"^\[*(\w+)", text, re.MULTILINE))
