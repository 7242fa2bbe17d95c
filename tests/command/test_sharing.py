from inms.plugin import Document, Link, RunContext


def test_a_user_is_written_for_searched_as_counted_and_forgotten(inms, pool):
    assert inms("remember", "Which seat is booked?", "Row F.", "--user", "jane", "--judge", "none").code == 0
    found = [
        len(inms("search", "seat", "--json", *user).json)
        for user in ([], ["--user", "bob"], ["--user", "jane"])
    ]
    assert found == [0, 0, 1]
    assert "Setting: user=" in " ".join(inms("stats").out.split())
    assert inms("stats", "--json").json["sharing"]["user"]["count"] == 1
    assert "Did you mean 'jane'" in inms("forget", "--user", "Jane").err
    assert inms("forget", "--user", "jane", "--json").json == {"forgotten": 1}


def test_invalidate_fails_unless_an_answer_rests_on_the_document(inms, pool):
    context = RunContext(documents=[Document("Refunds take 30 days.", source="refunds.md")])
    run = Link(pool, timeout=60).start("How long do refunds take?", context=context)
    run.finish("They take 30 days.")
    run.verdict.result()
    assert [inms("invalidate", name).code for name in ("other.md", "refunds.md", "refunds.md")] == [1, 0, 1]
