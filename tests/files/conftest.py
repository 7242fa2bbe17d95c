import pytest

from inms import SharedMemory
from inms.types import KINDS, STATUSES
from inms_apps.files.contents import ReadOptions
from inms_apps.files.reading import Source
from tests.command.running import fast_default_embedder, inms  # noqa: F401

SECRET = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA3"


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    return lambda name, content, **options: Source(save(name, content), ReadOptions(**options)).contents()


def pairs(contents):
    assert contents.unreadable == []
    return [(row.prompt, row.answer) for row in contents.rows]


def counts(done):
    return {status: count for status, count in done.json["counts"].items() if count}


def stored(path=None):
    with SharedMemory(path, judge="none") as pool:
        return {
            r.id: r for kind in KINDS for status in STATUSES for r in pool.records(status=status, kind=kind)
        }
