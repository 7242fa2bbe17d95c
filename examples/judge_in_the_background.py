"""`submit` returns once the pair is stored, so a slow judge keeps nobody waiting."""

import threading
from tempfile import TemporaryDirectory

from inms import SharedMemory

may_reply = threading.Event()


def slow_judge(question: str, answer: str) -> float:
    may_reply.wait()
    return 85


with TemporaryDirectory() as folder, SharedMemory(folder, judge=slow_judge) as pool:
    coach = pool.agent("coach", domain="plans")
    verdict = coach.submit("How do I start rowing?", "Row for ten easy minutes, three times a week.")
    print("judged when submit returned:", verdict.done())

    may_reply.set()
    pool.flush()
    print("after flush:", verdict.result().status)
