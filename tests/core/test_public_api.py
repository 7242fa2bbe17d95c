"""The public API is typed and documented, refuses misspelt keywords, and takes the user's own judge and embedder."""

import asyncio
import inspect
import pydoc
import re
import threading
from typing import Any, get_args

import pytest

import inms
from inms import SettingsError, SharedMemory, maintenance
from inms.access.management import Access
from inms.moderation.review import Review
from inms.options import PoolOptions, ProvenanceOptions, RunOptions
from inms.plugin import inside_judge
from inms.settings import PoolSettings, RunSettings
from inms.testing import FastEmbedder, ScriptedJudge
from inms.trajectories.management import Trajectories

MOROCCO = ("A week in Morocco?", "Marrakech, the Sahara, then Fez.")
CALLS = [
    *(
        member
        for kind in (SharedMemory, inms.Agent, inms.Learning, Access, Review, Trajectories)
        for name, member in vars(kind).items()
        if inspect.isfunction(member) and not name.startswith("_")
    ),
    *filter(inspect.isfunction, map(vars(maintenance).get, maintenance.__all__)),
    inms.default_pool,
]


def test_dir_and_help_show_every_export():
    assert set(inms.__all__) <= set(dir(inms))
    assert "class SharedMemory" in pydoc.render_doc(inms, renderer=pydoc.plaintext)


@pytest.mark.parametrize("call", [*CALLS, SharedMemory], ids=lambda call: call.__qualname__)
def test_a_public_call_is_typed_and_documented(call):
    signature, text = inspect.signature(call), inspect.getdoc(call)
    for name, parameter in signature.parameters.items():
        if name != "self":
            assert re.search(rf"^    \*{{0,2}}{name}: ", text, re.MULTILINE), name
            assert parameter.annotation not in (Any, object, parameter.empty), name
            assert parameter.kind is not parameter.VAR_KEYWORD or get_args(parameter.annotation)
    assert ("Returns:" in text) == (signature.return_annotation is not None)


@pytest.mark.parametrize(
    ("options", "settings", "named"),
    [(RunOptions, RunSettings, ()), (PoolOptions, PoolSettings, ("path", "judge", "embedder", "learn"))],
)
def test_every_setting_is_a_typed_and_documented_keyword(options, settings, named):
    assert {*options.__annotations__, *named} == settings.model_fields.keys()
    text = options.__doc__ + ProvenanceOptions.__doc__
    assert [name for name in options.__annotations__ if f" {name}: " not in text] == []


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda pool: SharedMemory(embeder="x"), "embedder"),
        (lambda pool: pool.agent("alice", domian="x"), "domain"),
        (lambda pool: pool.agent("alice").remember(*MOROCCO, tennant="x"), "tenant"),
        (lambda pool: pool.agent("alice").submit(*MOROCCO, tennant="x"), "tenant"),
        (lambda pool: pool.agent("alice").remember_many([], tennant="x"), "tenant"),
        (lambda pool: pool.agent("alice").explain("x", tennant="x"), "tenant"),
        (lambda pool: pool.agent("alice").guide("x", [], "", tennant="x"), "tenant"),
        (lambda pool: asyncio.run(pool.agent("alice").arecall("x", tennant="x")), "tenant"),
        (lambda pool: asyncio.run(pool.agent("alice").arecord("x", [], sucess=True)), "success"),
        (lambda pool: pool.access.set_space("common", qouta=1), "quota"),
        (lambda pool: pool.review.queue(limt=1), "limit"),
        (lambda pool: maintenance.doctor(repiar=False), "repair"),
    ],
)
def test_a_misspelt_keyword_gets_our_error_which_is_also_a_type_error(pool, call, meant):
    with pytest.raises(SettingsError, match=f"Did you mean '{meant}'") as raised:
        call(pool)
    assert isinstance(raised.value, TypeError)


class PlainEmbedder:
    model_name = "words"

    def embed(self, texts):
        return FastEmbedder().embed_documents(texts)


class AsyncEmbedder(PlainEmbedder):
    def __init__(self):
        self.loops = set()

    async def embed(self, texts):
        self.loops.add(asyncio.get_running_loop())
        return super().embed(texts)


class PlainJudge:
    def __call__(self, prompt, answer):
        return 90 if "Fez" in answer else 10


class AsyncJudge(PlainJudge):
    async def __call__(self, prompt, answer):
        await asyncio.sleep(0)
        assert inside_judge()
        return super().__call__(prompt, answer)


async def async_function(prompt, answer):
    return "Fez" in answer


async def async_model(request):
    return ScriptedJudge(PlainJudge())(request)


@pytest.mark.parametrize("judge", [PlainJudge(), AsyncJudge(), async_function, async_model])
@pytest.mark.parametrize("embedder", [PlainEmbedder, AsyncEmbedder])
async def test_the_users_own_judge_and_embedder_work_even_on_an_event_loop(open_pool, judge, embedder):
    pool = open_pool(judge=judge, embedder=embedder())
    alice = pool.agent("alice")
    assert alice.remember(*MOROCCO).status == "accepted"
    assert (await alice.aremember("A week in Oslo?", "Stay at home.")).status == "rejected"
    assert [hit.answer for hit in alice.recall("Morocco?") + await alice.arecall("A week?")] == [
        MOROCCO[1]
    ] * 2
    assert "words" in pool.stats().embedder


def test_async_calls_share_one_event_loop(open_pool):
    agent = open_pool(embedder=(embedder := AsyncEmbedder())).agent("alice")
    agent.remember(*MOROCCO)
    agent.submit("A week in Oslo?", "The fjords.").result()
    agent.recall("Anything else?")
    assert len(embedder.loops) == 1


def test_an_async_judge_that_hangs_is_cancelled_and_not_asked_again_at_once(open_pool):
    asked, cancelled = [], threading.Event()

    async def hanging(prompt, answer):
        asked.append(prompt)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    verdict = open_pool(judge=hanging, judge_timeout=0.2).agent("alice").remember(*MOROCCO)
    assert (verdict.status, "no reply" in verdict.reason, asked) == ("failed", True, [MOROCCO[0]])
    assert cancelled.wait(30)


def test_an_async_embedders_failure_is_reported_as_any_other(open_pool):
    class Broken:
        async def embed(self, texts):
            raise ConnectionError("no route")

    verdict = open_pool(embedder=Broken()).agent("alice").remember(*MOROCCO)
    assert (verdict.status, "ConnectionError: no route" in verdict.reason) == ("failed", True)
