"""Spaces, marks and provenance, through every way of running either framework."""

from tests.contract.rows import SYSTEM
from tests.contract.running import QUESTION, TAUGHT, ask, own_pairs, rows, sent

EVIDENCE = "seen in {log} and {query_str}"


@rows(lambda row: row.form)
def test_a_mark_is_shown_with_its_memory(row, build, pool, script):
    pool.agent("teacher").remember(*TAUGHT, confidence=0.3, evidence=EVIDENCE)
    ask(build(pool, strict=True), QUESTION, row.modes[0])
    assert sent(script.calls[-1]).replace("\u2060", "").count(f"confidence 30%; evidence: {EVIDENCE}") == 1


@rows()
def test_one_calls_settings_choose_what_is_read_and_how_it_is_written(row, build, pool, script):
    pool.access.set_space("team:north", owner="teacher")
    pool.access.grant("pupil", "team:north", "write")
    teacher = pool.agent("teacher")
    teacher.remember(TAUGHT[0], "Try the team-sauna by the harbour.", space="team:north")
    teacher.remember(TAUGHT[0], "Climb the private-tower at dawn.", space="private")
    teacher.remember(TAUGHT[0], "Perhaps a guessed-market opens.", confidence=0.1)
    teacher.remember(TAUGHT[0], "Ride an old-model tram.", model="old")
    pool.agent("teacher", role="background").remember(TAUGHT[0], "Visit an unreviewed-gallery.")
    config = {
        "agent": "pupil",
        "space": "team:north",
        "role": "background",
        "reads_unreviewed": True,
        "instructions": "Plan trips.",
        "confidence": 0.6,
        "evidence": "the timetable",
        "exclude": {"model": ["old"]},
        "only": {"author": ["teacher"]},
        "discount": {"space": {"common": 0.5}},
        "min_confidence": 0.5,
        "k": 5,
    }

    ask(build(pool, strict=True), QUESTION, row.modes[0], config=config)

    offered = ("team-sauna", "private-tower", "guessed-market", "old-model", "unreviewed-gallery")
    shown = [word for word in offered if word in sent(script.calls[-1])]
    assert shown == (["team-sauna", "unreviewed-gallery"] if row.form else [])
    stored = [
        (pair.space, pair.unreviewed, pair.confidence, pair.evidence, pool.instructions(pair.instructions))
        for pair in own_pairs(pool)
    ]
    assert stored == ([("team:north", True, 0.6, "the timetable", "Plan trips.")] if row.captures else [])


@rows(lambda row: row.captures and row.system)
def test_a_pair_has_the_version_of_its_system_message_and_not_the_text(row, build, pool):
    same = pool.agent("teacher", instructions=SYSTEM).remember(*TAUGHT)
    ask(build(pool, strict=True), QUESTION, row.modes[0])
    versions = {record.id: record.instructions for record in pool.records()}
    assert [pair.instructions for pair in own_pairs(pool)] == [versions[same.id]] != [None]


@rows()
def test_one_object_serves_a_tenant_and_then_others(row, build, pool, script):
    pool.agent("teacher").remember(*TAUGHT, tenant="north", evidence="north-file")
    driver = build(pool, strict=True)
    script.answer = "Ask at the north-desk for a ferry pass."
    ask(driver, "What should the north-family do in Oslo?", row.modes[0], config={"tenant": "north"})
    own_pairs(pool)
    script.calls.clear()
    script.answer = "Walk the old town."

    for config in ({"tenant": "south"}, {}):
        ask(driver, QUESTION, row.modes[0], config=config)

    everything = "\n".join(map(sent, script.calls))
    assert "north-" not in everything
    assert TAUGHT[1] not in everything
