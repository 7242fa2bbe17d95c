"""A reply's log-probabilities reach its run, in each provider's shape and through either framework."""

from types import SimpleNamespace

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, CompletionResponse, LogProb
from llama_index.core.llms.callbacks import llm_completion_callback

from inms.plugin import log_probabilities
from inms_apps.models.agents import ASK_IN
from langchain_inms import INMSCallbackHandler, with_shared_memory
from llamaindex_inms import INMSMemory
from llamaindex_inms.replies import Reply
from tests.contract.llamaindex_models import FunctionLLM
from tests.contract.llamaindex_rows import simple
from tests.contract.running import QUESTION

VALUES = [-0.5, -0.25, -0.25]
WORDS = ["Walk", " the", " quays."]
ANSWER = "".join(WORDS)
TOKENS = [
    {"token": word, "logprob": value, "top_logprobs": [{"token": "other", "logprob": -0.1}]}
    for word, value in zip(WORDS, VALUES, strict=True)
]
CHAT = {"logprobs": {"content": TOKENS}}
SHAPES = {
    "OpenAI chat": {"choices": [CHAT, CHAT]},
    "OpenAI completion": {"logprobs": {"tokens": WORDS, "token_logprobs": VALUES}},
    "OpenAI Responses": {"output": [{"type": "reasoning"}, {"content": [{"logprobs": TOKENS}]}]},
    "Ollama": SimpleNamespace(logprobs=[SimpleNamespace(**token) for token in TOKENS]),
    "Gemini": {
        "candidates": [
            {"logprobs_result": {"chosen_candidates": [{"log_probability": value} for value in VALUES]}}
        ]
    },
    "Gemini in LangChain": {"logprobs_result": TOKENS},
    "LlamaIndex": [[LogProb(logprob=-9), LogProb(logprob=value)] for value in VALUES],
}


class Unreadable:
    @property
    def logprobs(self):
        raise RuntimeError


@pytest.mark.parametrize("shape", SHAPES)
def test_each_providers_shape_is_read(shape):
    assert log_probabilities(None, SHAPES[shape]) == VALUES


@pytest.mark.parametrize(
    "odd", [{"logprobs": True}, {"logprobs": 5}, {"logprobs": [{"logprob": "low"}, None]}, Unreadable()]
)
def test_an_odd_shape_is_ignored(odd):
    assert log_probabilities(odd) == []


def replying(*messages):
    return GenericFakeChatModel(messages=iter(messages))


@pytest.mark.parametrize("framework", ASK_IN)
def test_the_evaluations_agents_pass_them_on(framework, pool):
    _, run = ASK_IN[framework](replying(AIMessage(ANSWER, response_metadata=CHAT)), "", QUESTION, pool=pool)
    assert run.log_probabilities == VALUES


def test_a_langchain_stream_gives_every_chunks(pool):
    class Streaming(GenericFakeChatModel):
        def _stream(self, *_, **__):
            for token in TOKENS:
                details = {"logprobs": {"content": [token]}}
                yield ChatGenerationChunk(message=AIMessageChunk(token["token"]), generation_info=details)

    model = with_shared_memory(Streaming(messages=iter([])), pool=pool)
    list(model.stream(QUESTION))
    assert model.last_run.log_probabilities == VALUES


def test_a_later_call_that_grades_the_answer_is_not_its_reply(pool):
    grader = replying(AIMessage("Good.", response_metadata={"logprobs": [{"logprob": -7}]}))
    chain = replying(AIMessage(ANSWER, response_metadata=CHAT)) | (
        lambda reply: grader.invoke("Grade.") and reply
    )
    chain.invoke(QUESTION, {"callbacks": [handler := INMSCallbackHandler(pool=pool)]})
    assert handler.last_run.log_probabilities == VALUES


async def test_a_llamaindex_stream_gives_each_piece_once(pool):
    class Streaming(FunctionLLM):
        @llm_completion_callback()
        def stream_complete(self, prompt, formatted=False, **_):
            for count, token in enumerate(TOKENS, 1):
                raw = {"id": "reply-1", "choices": [{"logprobs": {"content": [token]}}]}
                yield CompletionResponse(text="".join(WORDS[:count]), delta=token["token"], raw=raw)

    memory = INMSMemory(pool=pool)
    response = await simple(Streaming(function=None), memory).astream_chat(QUESTION)
    assert "".join([piece async for piece in response.async_response_gen()]) == ANSWER
    assert memory.last_run.log_probabilities == VALUES
    assert memory.last_run.aliases == {"reply-1"}


def test_an_answer_that_the_model_did_not_write_has_none():
    reply = Reply()
    reply.read(ChatResponse(message=ChatMessage(content=ANSWER), logprobs=SHAPES["LlamaIndex"]))
    assert (reply.log_probabilities_of(ANSWER), reply.log_probabilities_of("Sunny.")) == (VALUES, [])
