import socket
import sys

import pytest
from langchain_core.messages import AIMessage
from llama_index.core.llms import ChatMessage

from inms import InputError, MissingExtraError, ModelError
from inms_apps.models import Reply, as_reply, load_chat_model, public_name, reply_to_all
from inms_apps.models.agents import BorrowedLLM
from inms_apps.models.local import _batches
from tests.evaluation.chat_server import chat_server

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with chat_server() as server:
        yield server


def asking(*questions):
    return [[{"role": "user", "content": question}] for question in questions]


def test_a_url_alone_uses_the_servers_only_model(server):
    reply = load_chat_model(server.url, max_tokens=7).invoke("Hello?")
    assert as_reply(reply) == Reply("Let me think about", cut_off=True)
    assert {"model": "copycat", "max_tokens": 7, "temperature": 0}.items() <= server.requests[-1].items()


def test_log_probabilities_are_where_each_framework_keeps_them(server):
    model, expected = load_chat_model(server.url, logprobs=True), ("Let me think about", -0.5)
    assert as_reply(model.invoke("Hello?")).logprobs == (expected,)
    [[token]] = BorrowedLLM(model=model).chat([ChatMessage("Hello?")]).logprobs
    assert (token.token, token.logprob) == expected


def test_a_server_with_several_models_needs_a_name(server):
    server.models = ["small", "large:q4"]
    with pytest.raises(ModelError, match=r"2 models \(small, large:q4\).*#"):
        load_chat_model(server.url)
    load_chat_model(f"{server.url}#large:q4")
    assert server.requests[-1]["model"] == "large:q4"


def test_a_providers_model_goes_through_langchain(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    load_chat_model("openai:gpt-4o-mini")
    assert server.requests[-1]["model"] == "gpt-4o-mini"


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"http://{address}/v1#m cannot be reached") as raised:
            load_chat_model(f"http://me:hunter2@{address}/v1#m")
    assert "hunter2" not in str(raised.value)


def test_other_names_are_shown_as_given():
    assert [public_name(name) for name in (SMALLEST, "ollama:qwen3:4b")] == [SMALLEST, "ollama:qwen3:4b"]


def test_an_unknown_provider_is_answered_with_the_three_forms():
    with pytest.raises(ModelError, match=r"nobody:model.*openai:gpt-4o-mini"):
        load_chat_model("nobody:model")


@pytest.mark.parametrize(("name", "max_tokens"), [(" ", 5), (SMALLEST, 0)])
def test_bad_arguments_are_refused(name, max_tokens):
    with pytest.raises(InputError):
        load_chat_model(name, max_tokens=max_tokens)


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [("torch", "some/model", "local"), ("langchain.chat_models", "openai:x", "providers")],
)
def test_a_missing_extra_is_named(monkeypatch, module, name, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"inms\[{extra}\]"):
        load_chat_model(name)


def test_replies_already_paid_for_come_before_the_error_and_the_rest_are_not_asked(server):
    model = load_chat_model(server.url)
    server.script = lambda request: (
        None if (text := request["messages"][0]["content"]) == "3" else (text, "stop")
    )
    received = []
    with pytest.raises(ModelError, match="Out of credit"):
        received.extend(reply_to_all(model, asking(*map(str, range(100)))))
    assert sorted((index, reply.text) for index, reply in received) == [
        (n, str(n)) for n in range(16) if n != 3
    ]


@pytest.mark.parametrize(
    ("metadata", "cut_off"),
    [
        ({"stop_reason": "max_tokens"}, True),
        ({"finish_reason": "MAX_TOKENS"}, True),
        ({"done_reason": "length"}, True),
        ({"finish_reason": "stop"}, False),
        ({}, False),
    ],
)
def test_each_providers_word_for_a_cut_reply(metadata, cut_off):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]
    assert as_reply(AIMessage(blocks, response_metadata=metadata)) == Reply("Yes.", cut_off)


def test_batches_hold_prompts_of_similar_length():
    assert list(_batches([900, 10, 12, 1000, 11], reply_tokens=20)) == [[1, 4, 2], [0, 3]]


@pytest.mark.real_models
def test_a_local_model_answers_a_batch_in_order_and_says_what_was_cut():
    model = load_chat_model(SMALLEST, max_tokens=12, logprobs=True)
    questions = asking(
        "Write a long essay on the history of the Roman Empire.", "What is the capital of France?"
    )
    replies = dict(reply_to_all(model, questions))
    assert replies[0].cut_off
    assert "Paris" in replies[1].text
    assert not replies[1].cut_off
    assert "".join(token for token, _ in replies[1].logprobs) == replies[1].text
    assert all(-10 < value <= 0 for _, value in replies[1].logprobs)

    stopped = model.invoke("What is the capital of France?", stop=[" Paris"])
    assert "Paris" not in stopped.text
    assert stopped.response_metadata["finish_reason"] == "stop"
    with pytest.raises(ModelError, match="do not fit the 8,192"):
        model.invoke("word " * 9_000)


@pytest.mark.real_models
def test_a_folder_with_no_model_gets_the_remedy(tmp_path):
    with pytest.raises(ModelError, match=r"cannot be downloaded or loaded.*Check the name"):
        load_chat_model(str(tmp_path))
