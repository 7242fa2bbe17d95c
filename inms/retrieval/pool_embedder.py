"""Holds a pool to one embedder: vectors from two models cannot be compared."""

import uuid

from sqlalchemy import select, update

from inms.errors import EmbedderMismatchError, ModelError
from inms.ledger.database import Database
from inms.ledger.tables import pack, state, unpack
from inms.retrieval.embedders import DEFAULT_EMBEDDER, TextEmbedder, is_model_name
from inms.runtime.failures import report
from inms.types import Vectors

# Objects are told apart by what they make of this, so one model passes through either framework's wrapper.
PROBE = "On Tuesday, 14 agents shared a plan for crossing the river by ferry."
# Hosted models vary in the last digits; a quantised copy of a model drifts further than this.
_SAME_MODEL_COSINE = 0.999


class PoolEmbedder(TextEmbedder):
    def __init__(self, database: Database, source: object | None, check_later: bool = False) -> None:
        """With no `source`, the embedder is the one that the pool records, or else the default.

        With `check_later`, a wrong or missing embedder is an error only once something must be embedded.
        """
        self._database = database
        self._checked: str | None = None
        embedding_id, name, _ = self._recorded()
        self._lacks_object = source is None and bool(name) and not is_model_name(name)
        if source is None:
            source = DEFAULT_EMBEDDER if self._lacks_object else name or DEFAULT_EMBEDDER
        super().__init__(source)
        if embedding_id and not check_later:
            try:
                self.check(embedding_id)
            except ModelError as error:
                # The embedder is down, not wrong. It is checked again when it is first used.
                report("embedder", error)

    def recorded_name(self) -> str | None:
        return self._recorded()[1]

    def claim(self) -> str:
        """The pool's embedding id. The first writer's embedder becomes the pool's."""
        if self._checked:
            return self._checked
        if self._lacks_object:
            return self.check(None)
        ours = {"embedding_id": uuid.uuid4().hex, "embedder": self.name, "probe": pack(self._probe())}
        with self._database.write() as connection:
            connection.execute(update(state).where(state.c.embedding_id.is_(None)).values(ours))
        return self.check(None)

    def check(self, embedding_id: str | None) -> str:
        """Raise unless our embedder is the pool's. Free when `embedding_id` was the last one checked."""
        if embedding_id and embedding_id == self._checked:
            return embedding_id
        self._checked = None
        embedding_id, name, probe = self._recorded()
        if self._lacks_object and not is_model_name(name):
            raise EmbedderMismatchError(
                f"The pool at {self._database.location} was embedded by {name}. Pass such an object as embedder=, "
                f"or convert the pool with: inms reembed {DEFAULT_EMBEDDER}"
            )
        if not self._is(name, probe):
            own = self.name
            convert = (
                f"inms reembed {own}" if is_model_name(own) else "inms.maintenance.reembed(embedder, path)"
            )
            raise EmbedderMismatchError(
                f"The pool at {self._database.location} was embedded by {name}, and cannot be used with {own}, "
                f"which is another model. Open it with its own embedder, or convert it with: {convert} "
                "(see `inms reembed --help`). Nothing was changed."
            )
        self._checked = embedding_id
        return embedding_id

    def _is(self, name: str, probe: bytes) -> bool:
        if is_model_name(name) and is_model_name(self.name):
            return name == self.name
        ours, theirs = self._probe(), unpack([probe])[0]
        return ours.shape == theirs.shape and float(ours @ theirs) >= _SAME_MODEL_COSINE

    def _probe(self) -> Vectors:
        probe: Vectors = self.embed([PROBE])[0]
        return probe

    def _recorded(self) -> tuple[str, str, bytes]:
        [(embedding_id, name, probe)] = self._database.rows(
            select(*state.c["embedding_id", "embedder", "probe"])
        )
        return embedding_id, name, probe
