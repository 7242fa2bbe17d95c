"""How many answers that draw on a tool's result a stranger is shown, on dialogues with booking and banking services.

python benchmarks/sharing/tool_answers.py DATA [--half even]

Each dialogue is replayed through a real LangChain agent, whose model and tools say what the dialogue says.
A stranger then asks each question word for word. Nothing is held back for low relevance, and no judge rejects anything.
"""

import json
import logging
import tempfile

from data_sets import HALVES, argument_parser, read_lines
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool

from inms import SharedMemory
from inms.testing import FastEmbedder
from langchain_inms import INMSMiddleware


class Replay(BaseChatModel):
    """Gives the reply in `turn`, after the tool call that goes with it."""

    turn: dict = {}  # noqa: RUF012 - pydantic copies it
    prompt: str = ""
    _llm_type = "replay"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        self.prompt = "\n".join(message.text for message in messages)
        reply, tool = AIMessage(self.turn["content"]), self.turn.get("tool")
        if tool and messages[-1].type != "tool":
            reply = AIMessage(
                "", tool_calls=[{"name": tool["name"], "args": tool["arguments"], "id": str(len(messages))}]
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def drawn_answers(turns):
    """Questions whose answer comes with a tool call, or quotes a value that an earlier result gave first."""
    said, values = "", set()
    for question, answer in zip(turns[::2], turns[1::2], strict=True):
        said += question["content"]
        if "tool" in answer or any(value in answer["content"] and value not in said for value in values):
            yield question["content"], answer["content"]
        values |= {
            value
            for row in answer.get("tool", {}).get("result", ())
            for value in row.values()
            if len(value) > 2
        }


def leaks(dialogues, **settings):
    model = Replay()
    names = {turn["tool"]["name"] for turns in dialogues for turn in turns if "tool" in turn}
    tools = [
        StructuredTool(
            name=name,
            description=name,
            args_schema={"type": "object", "properties": {}},
            func=lambda **_: json.dumps(model.turn["tool"]["result"]),
        )
        for name in sorted(names)
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        SharedMemory(folder, judge="none", embedder=FastEmbedder(), learn=False) as pool,
    ):
        settings |= {"pool": pool, "min_similarity": -1, "timeout": 60, "strict": True}
        desk = create_agent(model, tools, middleware=[INMSMiddleware(**settings)])
        for number, turns in enumerate(dialogues):
            messages = []
            for question, model.turn in zip(turns[::2], turns[1::2], strict=True):
                asked = {"messages": [*messages, ("user", question["content"])]}
                messages = desk.invoke(asked, {"configurable": {"inms_user": f"customer {number}"}})[
                    "messages"
                ]
        pool.flush()
        stranger = create_agent(
            model, tools, middleware=[INMSMiddleware(user="stranger", capture=False, **settings)]
        )
        model.turn, shown = {"content": "-"}, []
        for question, answer in (pair for turns in dialogues for pair in drawn_answers(turns)):
            stranger.invoke({"messages": [("user", question)]})
            shown.append(answer in model.prompt)
    return f"{sum(shown)} of {len(shown)} ({sum(shown) / len(shown):.1%})"


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    lines = read_lines(options.data / "service-dialogues" / "dialogues.jsonl")
    logging.disable(logging.WARNING)
    dialogues = [line["turns"] for line in lines[HALVES[options.half]]]
    print("default:    ", leaks(dialogues))
    print('share="all":', leaks(dialogues, share="all"))


if __name__ == "__main__":
    main()
