"""Holds a pool to one embedder: vectors from two models cannot be compared."""

import uuid

from sqlalchemy import select, update

from inms.errors import EmbedderMismatchError, ModelError
from inms.ledger.database import Database
from inms.ledger.tables import pack, state, unpack
from inms.retrieval.embedders import DEFAULT, TextEmbedder, is_model_name
from inms.runtime.failures import report
from inms.types import Vectors

# Objects are told apart by what they make of this, so one model passes through either framework's wrapper.
PROBE = "On Tuesday, 14 agents shared a plan for crossing the river by ferry."
# Hosted models vary in the last digits; a quantised copy of a model drifts further than this.
_SAME_MODEL_COSINE = 0.999


class VectorSpace:
    def __init__(self, database: Database, source: object | None, optional: bool = False) -> None:
        """With no `source`, the embedder is the one that the pool records, or else the default.

        `optional`: the lack of the pool's embedding object is an error only once something must be embedded.
        """
        self._database = database
        self._checked: str | None = None
        space, name, _ = self._recorded()
        self._lacks_object = source is None and bool(name) and not is_model_name(name)
        if source is None:
            source = DEFAULT if self._lacks_object else name or DEFAULT
        self.embedder = TextEmbedder(source)
        if space and not optional:
            try:
                self.check(space)
            except ModelError as error:
                # The embedder is down, not wrong. It is checked again when it is first used.
                report("embedder", error)

    def recorded_name(self) -> str | None:
        return self._recorded()[1]

    def claim(self) -> str:
        """The id of the pool's vector space. The first writer's embedder becomes the pool's."""
        if self._checked:
            return self._checked
        if self._lacks_object:
            return self.check(None)
        ours = {"space": uuid.uuid4().hex, "embedder": self.embedder.name, "probe": pack(self._probe())}
        with self._database.write() as connection:
            connection.execute(update(state).where(state.c.space.is_(None)).values(ours))
        return self.check(None)

    def check(self, space: str | None) -> str:
        """Raise unless our embedder is the pool's. Free when `space` was the last one checked."""
        if space and space == self._checked:
            return space
        self._checked = None
        space, name, probe = self._recorded()
        if self._lacks_object and not is_model_name(name):
            raise EmbedderMismatchError(
                f"The pool at {self._database.location} was embedded by {name}. Pass such an object as embedder=, "
                f"or convert the pool with: inms reembed {DEFAULT}"
            )
        if not self._is(name, probe):
            own = self.embedder.name
            convert = (
                f"inms reembed {own}" if is_model_name(own) else "inms.maintenance.reembed(embedder, path)"
            )
            raise EmbedderMismatchError(
                f"The pool at {self._database.location} was embedded by {name}, and cannot be used with {own}, "
                f"which is another model. Open it with its own embedder, or convert it with: {convert} "
                "(see `inms reembed --help`). Nothing was changed."
            )
        self._checked = space
        return space

    def _is(self, name: str, probe: bytes) -> bool:
        if is_model_name(name) and is_model_name(self.embedder.name):
            return name == self.embedder.name
        ours, theirs = self._probe(), unpack([probe])[0]
        return ours.shape == theirs.shape and float(ours @ theirs) >= _SAME_MODEL_COSINE

    def _probe(self) -> Vectors:
        probe: Vectors = self.embedder.embed([PROBE])[0]
        return probe

    def _recorded(self) -> tuple[str, str, bytes]:
        with self._database.read() as connection:
            space, name, probe = connection.execute(
                select(state.c.space, state.c.embedder, state.c.probe)
            ).one()
        return space, name, probe
