"""The ledger's tables as they are now. Change them only together with a migration."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
)

from inms.records import Vectors

AnyRow: TypeAlias = "Row[*tuple[Any, ...]]"

metadata = MetaData()

# One row. `head` is the last `seq` given out. `space` is renewed whenever the vectors' embedder changes;
# `probe` is that embedder's vector for a fixed sentence.
state = Table(
    "inms_state",
    metadata,
    Column("ledger_id", Text, primary_key=True),
    Column("head", BigInteger, nullable=False),
    Column("space", Text),
    Column("embedder", Text),
    Column("probe", LargeBinary),
    # Pairs up to `learned_seq` were learned from, in `learned_space`. `revision` rises with all that is learned.
    Column("revision", BigInteger, nullable=False, server_default="0"),
    Column("learned_space", Text),
    Column("learned_seq", BigInteger, nullable=False, server_default="0"),
)

# `seq` is renewed whenever a pair comes into view or leaves it, so that rows past a watermark are the changes.
# `owner` is the worker that must judge a pending pair. `gate` identifies the judge, rubric and threshold.
pairs = Table(
    "inms_pairs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger),
    Column("status", Text, nullable=False),
    Column("domain", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("author", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("score", Double),
    Column("standing", Double, nullable=False, server_default="0"),
    Column("owner", Text),
    Column("rigour", Integer, nullable=False),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("retry_at", Double),
    Column("vector", LargeBinary),
    Column("prompt", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("model", Text),
    Column("run_id", Text),
    Column("sources", JSON, nullable=False),
    Column("judge", Text),
    Column("gate", Text),
    Column("reason", Text, nullable=False, server_default=""),
    Column("ranges", JSON),
    Index("inms_pairs_once", "fingerprint", "tenant", "domain", unique=True),
    Index("inms_pairs_by_seq", "seq", unique=True),
    Index("inms_pairs_by_partition", "domain", "tenant", "seq"),
    Index("inms_pairs_by_status", "status", "created_at", "id"),
)

# `status` and `reason` are null where the run's own pair gives them.
runs = Table(
    "inms_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("domain", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("memory_ids", JSON, nullable=False),
    Column("held_out", Boolean, nullable=False),
    Column("pair_id", Text),
    Column("status", Text),
    Column("reason", Text),
    Index("inms_runs_by_time", "created_at"),
)

workers = Table(
    "inms_workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
)

# `day` counts UTC days from 1970.
judge_calls = Table(
    "inms_judge_calls",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("calls", Integer, nullable=False),
)

# The work so far of a change of embedder. `target` identifies the new one.
staged_vectors = Table(
    "inms_staged_vectors",
    metadata,
    Column("pair_id", Text, primary_key=True),
    Column("target", Text, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)


def pack(vector: Vectors) -> bytes:
    return vector.astype("<f4", copy=False).tobytes()


def unpack(blobs: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
