"""Runs the command in this process. Import both fixtures into a conftest.py or a test module."""

import json
from typing import NamedTuple

import pytest

from inms.retrieval import embedders as embedder
from inms.testing import FastEmbedder
from inms_apps.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def fast_default_embedder(monkeypatch):
    """Any embedder that is given by name, the default included, embeds as FastEmbedder does."""
    encode = FastEmbedder().embed_documents
    monkeypatch.setattr(embedder, "_load_by_name", lambda name: embedder._Model(encode, encode))


@pytest.fixture
def inms(capsys, fast_default_embedder):
    def inms(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *capsys.readouterr())

    return inms
