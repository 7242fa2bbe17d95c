"""`INMSRetriever`, which returns memories as documents."""

from typing import TYPE_CHECKING, Any, Unpack

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import PrivateAttr

from inms import Hit, InputError
from inms.plugin import Link, PoolOrPath, Run, RunOptions, as_document, inside_judge
from langchain_inms import propagation, run_tree, tracking
from langchain_inms.arguments import as_settings_error, make_link, split_fields
from langchain_inms.context import build_context
from langchain_inms.scope import run_config

if TYPE_CHECKING:
    from inms import SharedMemory

_Manager = CallbackManagerForRetrieverRun | AsyncCallbackManagerForRetrieverRun


class INMSRetriever(BaseRetriever):
    """Returns the pool's best memories as documents, best first. It never writes to the pool.

    `invoke(query, k=...)` overrides `k` for one call. A query that is not a string raises `InputError`.

    Args:
        pool: A `SharedMemory`, or the path of a pool's folder. The default is the process's pool.
        name: The name of the retriever's runs in traces.
        tags: Tags that are passed to callbacks with each run.
        metadata: Metadata that is passed to callbacks with each run.
        **settings: Run settings such as `k`, `domain` and `tenant`. See docs/settings.md.

    Raises:
        SettingsError: If an argument is unknown or has an invalid value.
    """

    _link: Link = PrivateAttr()

    def __init__(
        self,
        *,
        pool: PoolOrPath = None,
        name: str | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **settings: Unpack[RunOptions],
    ) -> None:
        own = {"name": name, "tags": tags, "metadata": metadata}
        fields, run_settings = split_fields(type(self), settings)
        fields |= {key: value for key, value in own.items() if value is not None}
        with as_settings_error():
            super().__init__(**fields)
        self._link = make_link(INMSRetriever.__init__, pool, run_settings)
        tracking.install()

    @property
    def last_run(self) -> Run | None:
        """The most recent run, with its memories and its verdict. None before the first call."""
        return self._link.last_run

    @property
    def pool(self) -> "SharedMemory":
        """The pool, for feedback and corrections. Reading this opens it if need be."""
        return self._link.pool()

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None, **_: Any
    ) -> list[Document]:
        if inside_judge():
            return []
        return _documents(self._start(query, run_manager, k).search())

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, k: int | None = None, **_: Any
    ) -> list[Document]:
        if inside_judge():
            return []
        return _documents(await self._start(query, run_manager, k).asearch())

    def _start(self, query: str, manager: _Manager, k: int | None) -> Run:
        if not isinstance(query, str):
            raise InputError(
                f"INMSRetriever was given a {type(query).__name__}. Pass the question as text, "
                'as in itemgetter("question") | retriever.'
            )
        own = run_tree.find(manager.run_id)
        config = own.scope.settings if own else propagation.current_settings({"metadata": manager.metadata})
        context = None
        if own:
            config = own.reader_settings(config)
            with tracking.log_unexpected_errors():
                turns = own.enclosing_turns()
                context = (
                    turns[0].context()
                    if turns
                    else build_context(own.found_so_far(own.scope.settings), query, None)
                )
        run = self._link.start(query, config=run_config(config), run_id=str(manager.run_id), context=context)
        if k is not None:
            run.settings = run.settings.model_copy(update={"k": Link(k=k).settings.k})
        if own:
            own.report([run])
        return run


def _documents(hits: list[Hit]) -> list[Document]:
    return [
        Document(
            as_document(hit),
            id=hit.id,
            metadata=vars(hit) | {"created_at": hit.created_at.isoformat(), "mark": hit.mark},
        )
        for hit in hits
    ]
