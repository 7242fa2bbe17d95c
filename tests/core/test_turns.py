"""Threads take turns at processor work, and none is held up by one that hangs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inms.runtime import turns
from inms.runtime.process import this_process
from inms.runtime.turns import Turns


def test_threads_work_one_at_a_time(monkeypatch):
    for limit in ("_LONGEST_TURN", "_LONGEST_WAIT"):
        monkeypatch.setattr(turns, limit, 60)
    shared, inside = Turns(), []

    def company(name):
        with shared.take():
            inside.append(name)
            time.sleep(0.001)
            seen = len(inside)
            inside.remove(name)
        return seen

    company("first")
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(company, range(100))) == {1}


def test_a_turn_ends_with_an_error():
    shared = Turns()
    with pytest.raises(ZeroDivisionError), shared.take():
        raise ZeroDivisionError
    assert not shared.is_taken


@pytest.mark.parametrize(("longest_turn", "longest_wait"), [(0, 600), (600, 0.01)])
def test_a_recall_goes_ahead_of_a_thread_that_hangs_in_its_turn(
    pool, monkeypatch, longest_turn, longest_wait
):
    agent = pool.agent("ann")
    agent.remember_many(
        [("A week in Morocco?", "Marrakech, then Fez."), ("A week in Peru?", "Lima, then Cusco.")]
    )
    assert pool.flush()
    monkeypatch.setattr(turns, "_LONGEST_TURN", longest_turn)
    monkeypatch.setattr(turns, "_LONGEST_WAIT", longest_wait)
    monkeypatch.setattr(this_process(), "turns", Turns())
    found = []
    reader = threading.Thread(target=lambda: found.extend(agent.recall("A week in Morocco?")), daemon=True)
    with this_process().turns.take():
        reader.start()
        reader.join(30)
        assert [hit.answer for hit in found] == ["Marrakech, then Fez.", "Lima, then Cusco."]
