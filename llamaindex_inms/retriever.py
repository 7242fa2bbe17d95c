"""A retriever that returns the pool's memories as nodes."""

from copy import copy
from typing import TYPE_CHECKING, Unpack

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from inms import Hit, Verdict
from inms.plugin import PoolOrPath, Run, RunContext, RunOptions, as_document, reasons
from llamaindex_inms.calls import current_call, current_settings
from llamaindex_inms.links import open_link
from llamaindex_inms.options import check_keywords

if TYPE_CHECKING:
    from inms import SharedMemory

# Metadata that is kept out of the text that a model sees.
_HIDDEN = ("prompt", "answer", "domain", "score", "space", "confidence", "mark", "verification")


class INMSRetriever(BaseRetriever):
    """Retrieves the best memories for a query, best first. It stores nothing.

    Args:
        pool: A `SharedMemory` or its folder. Defaults to the pool that the `INMS_*` variables name.
        when_empty: The text of one node to return when there is no memory. A query engine that gets no node
            answers "Empty Response" without calling its model.
        callback_manager: Receives the retrieval events, as for any retriever.
        **settings: `k`, `domain`, `tenant` and the other run settings, listed in docs/settings.md.

    Raises:
        SettingsError: A keyword is unknown, or a setting is invalid.
    """

    def __init__(
        self,
        *,
        pool: PoolOrPath = None,
        when_empty: str | None = None,
        callback_manager: CallbackManager | None = None,
        **settings: Unpack[RunOptions],
    ) -> None:
        check_keywords(settings, ["when_empty", "callback_manager"])
        super().__init__(callback_manager=callback_manager)
        self._link = open_link(pool, settings)
        self._when_empty = when_empty

    @property
    def last_run(self) -> Run | None:
        """The latest retrieval, or None before the first."""
        return self._link.last_run

    @property
    def pool(self) -> "SharedMemory":
        """The pool, for feedback and corrections. Reading this opens it if need be."""
        return self._link.pool()

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        run = self._start(query_bundle)
        return self._nodes(run, run.search())

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        run = self._start(query_bundle)
        return self._nodes(run, await run.asearch())

    def _start(self, query_bundle: QueryBundle) -> Run:
        settings, context = current_settings(), RunContext()
        calls = list(call.lineage()) if (call := current_call.get()) else []
        if owner := next((each for each in calls if each.kind != "tool"), None):
            owner.update_context()
            context = copy(owner.context)
        if calls and (handler := calls[-1].handler_link) and handler.settings.user:
            settings.setdefault("user", handler.settings.user)
        run = self._link.start(query_bundle.query_str, config=settings, context=context)
        if not run.isolated:
            run.verdict.set_result(Verdict(status="skipped", reason=reasons.CAPTURE_OFF))
        return run

    def _nodes(self, run: Run, hits: list[Hit]) -> list[NodeWithScore]:
        nodes = [NodeWithScore(node=_node(hit), score=hit.similarity) for hit in hits]
        if not hits and self._when_empty:
            nodes = [NodeWithScore(node=TextNode(text=self._when_empty), score=0)]
        if call := current_call.get():
            call.note_inner_run(run)
            call.sources.exclude_nodes(nodes)
        return nodes


def _node(hit: Hit) -> TextNode:
    shown = {"author": hit.author, "date": f"{hit.created_at:%Y-%m-%d}"}
    hidden = {name: getattr(hit, name) for name in _HIDDEN}
    return TextNode(
        id_=hit.id,
        text=as_document(hit),
        metadata=shown | hidden,
        excluded_llm_metadata_keys=[*hidden],
        excluded_embed_metadata_keys=[*shown, *hidden],
    )
