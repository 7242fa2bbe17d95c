"""The time of a whole LangChain run, whose model answers at once, in this checkout over that in an earlier one.

python benchmarks/sharing/wait.py DATA EARLIER_CHECKOUT

Each side has its defaults, and a pool of 2,000 Banking77 pairs. The two take turns at each question, so that a noisy
machine slows both alike. Background work ends between runs, and is not timed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from data_sets import read_lines

KINDS = ("chat", "context", "tool")
RUNS = 100
# In 0.1.0, BLAS threads spin for about 0.1 s after a run, which would take a core from the other side's turn.
PAUSE = 0.2
opened = {}


def read_pairs(path: Path) -> list[tuple[str, str]]:
    return [(row["prompt"], row["answer"]) for row in read_lines(path)]


def set_up(checkout: Path, folder: Path, pairs: list[tuple[str, str]]) -> None:
    sys.path.insert(0, str(checkout))
    # The process that writes the index finds its code here.
    os.chdir(checkout)
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.tools import tool

    import inms
    from langchain_inms import INMSMiddleware, with_shared_memory

    assert Path(inms.__file__).is_relative_to(checkout)

    class Model(BaseChatModel):
        calls_tool: bool = False
        _llm_type = "instant"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            reply = AIMessage(f"The help page covers this. {opened['question']}")
            if self.calls_tool and messages[-1].type != "tool":
                reply = AIMessage(
                    "", tool_calls=[{"name": "look_up", "args": {"account": "4417"}, "id": "1"}]
                )
            return ChatResult(generations=[ChatGeneration(message=reply)])

    @tool
    def look_up(account: str) -> str:
        """An account's state."""
        return json.dumps({"account": account, "holder": "Jane Doe", "balance": "$2,431.18"})

    with inms.SharedMemory(folder, judge="none") as pool:
        pool.agent("seed").remember_many(pairs)
    pool = inms.SharedMemory(folder)
    pool.flush()
    context = " ".join(prompt for prompt, _ in pairs[:100])
    chat = with_shared_memory(Model(), pool=pool)
    reader = (
        ChatPromptTemplate([("system", "Answer from this text: {context}"), ("human", "{question}")]) | chat
    )
    agent = create_agent(Model(calls_tool=True), [look_up], middleware=[INMSMiddleware(pool=pool)])
    opened.update(
        pool=pool,
        chat=chat.invoke,
        context=lambda question: reader.invoke({"context": context, "question": question}),
        tool=lambda question: agent.invoke(
            {"messages": [("user", question)]}, {"configurable": {"user_id": "jane"}}
        ),
    )


def timed_run(kind: str, question: str) -> float:
    opened["question"] = question
    started = time.perf_counter()
    opened[kind](question)
    elapsed = time.perf_counter() - started
    opened["pool"].flush()
    time.sleep(PAUSE)
    return elapsed


def close() -> None:
    opened["pool"].close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("earlier_checkout", type=Path)
    options = parser.parse_args()
    checkouts = [options.earlier_checkout.resolve(), Path(__file__).resolve().parents[2]]
    pairs = read_pairs(options.data / "banking77/stream.jsonl")[:2000]
    questions = iter(prompt for prompt, _ in read_pairs(options.data / "banking77/test.jsonl"))
    spawn = multiprocessing.get_context("spawn")
    with (
        TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn) as earlier,
        ProcessPoolExecutor(1, spawn) as now,
    ):
        sides = list(enumerate((earlier, now)))
        for side, process in sides:
            process.submit(set_up, checkouts[side], Path(scratch, str(side)), pairs).result()
        for kind in KINDS:
            times = [[], []]
            for _ in range(RUNS):
                question = next(questions)
                sides.reverse()
                for side, process in sides:
                    times[side].append(1000 * process.submit(timed_run, kind, question).result())
            ratio = median(new / old for old, new in zip(*times, strict=True))
            summaries = [f"median {median(side):.1f} ms, longest {max(side):.0f} ms" for side in times]
            print(
                f"{kind:8} earlier: {summaries[0]}; now: {summaries[1]}; median ratio {ratio:.2f}", flush=True
            )
        for _, process in sides:
            process.submit(close).result()


if __name__ == "__main__":
    main()
