"""The Chroma collection embedded in the pool's folder. Each rebuild gets a fresh subfolder, its generation."""

import json
import os
import shutil
import struct
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path

from inms.index.backend import CONFIGURATION, Mark, Opened, Site, collection_of, start_chroma
from inms.index.sync_helper import SyncHelper
from inms.ledger.files import file_lock, private_folder
from inms.runtime import forking

# Of hnswlib's header: its version, an offset, the capacity, the count of vectors, and the bytes of each.
_GRAPH_HEADER = struct.Struct("<iQQQQ")


class FolderSite(Site):
    remedy = "Check that its disk has room."
    batch_rows = 2_000
    opening_writes = True

    def __init__(self, folder: Path, collection: str, helper: SyncHelper) -> None:
        self.location = str(folder)
        self._folder = folder
        self._mark_file = folder / "mark.json"
        self._collection = collection
        self.helper = helper
        self.needs_helper = forking.inherited_chroma()

    def lock(self, wait: float) -> AbstractContextManager[bool]:
        private_folder(self._folder.parent)
        # Outside the folder, so that deleting the index does not take the lock with it.
        return file_lock(self._folder.with_suffix(".lock"), wait)

    def read_mark(self) -> Mark | None:
        try:
            stored = json.loads(self._mark_file.read_bytes())
            # Chroma can crash the process on a truncated file, so sizes are checked before it opens any.
            whole = all(
                (self._folder / name).stat().st_size >= size for name, size in stored["files"].items()
            )
            return Mark(**stored["mark"]) if whole and stored["collection"] == self._collection else None
        except (FileNotFoundError, ValueError):
            return None

    def write_mark(self, mark: Mark) -> None:
        for header in () if mark.dirty else (self._folder / mark.generation).glob("*/header.bin"):
            _wipe_unused_slots(header)
        files = [] if mark.dirty else [p for p in (self._folder / mark.generation).rglob("*") if _is_data(p)]
        sizes = {str(path.relative_to(self._folder)): path.stat().st_size for path in files}
        draft = self._mark_file.with_suffix(".new")
        with draft.open("w", encoding="utf-8") as file:
            json.dump({"mark": asdict(mark), "collection": self._collection, "files": sizes}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._mark_file)

    def open(self, mark: Mark) -> Opened:
        system, api = start_chroma(
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            is_persistent=True,
            persist_directory=str(self._folder / mark.generation),
        )
        model = api.get_or_create_collection(self._collection, configuration=CONFIGURATION)
        return Opened(collection_of(api, model), system.stop)

    def create(self, mark: Mark) -> Opened:
        self.discard()
        private_folder(self._folder)
        self.write_mark(mark)
        return self.open(mark)

    def discard(self) -> None:
        self._mark_file.unlink(missing_ok=True)
        for generation in self._folder.glob("[0-9a-f]" * 32):
            # Where open files cannot be deleted, a later rebuild takes what is left.
            shutil.rmtree(generation, ignore_errors=True)


def _wipe_unused_slots(header: Path) -> None:
    """Chroma starts a graph's files from uninitialised memory, which may hold any text that the process has had."""
    version, _, _, count, slot_bytes = _GRAPH_HEADER.unpack_from(header.read_bytes())
    if version != 1:
        return
    for name, used in (("data_level0.bin", count * slot_bytes), ("length.bin", count * 4)):
        with header.with_name(name).open("r+b") as file:
            unused = file.seek(0, os.SEEK_END) - used
            file.seek(used)
            file.write(bytes(max(unused, 0)))


def _is_data(path: Path) -> bool:
    return path.suffix in (".bin", ".pickle", ".sqlite3")
