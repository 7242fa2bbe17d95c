from inms import StorageError

PROMPT = "Which port does billing use?"


def test_stats_count_alike_in_a_folder_and_on_servers(open_pool, monkeypatch):
    pool = open_pool()
    pool.agent("alice").remember(PROMPT, "It listens on 8080.")
    pool.agent("bob").remember(PROMPT, "It listens on 9090.")
    pool.agent("cron", role="background").remember("A week in Oslo?", "The fjords.")
    pool.flush()
    stats = pool.stats()
    assert (stats.backlog, stats.review_queue, stats.conflicts, stats.index_lag) == (0, 1, 1, 0)

    def unreachable():
        raise StorageError("The index is down.")

    monkeypatch.setattr(pool._parts.index.backend, "read_marker", unreachable)
    assert pool.stats().index_lag is None
