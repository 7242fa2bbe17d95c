"""From a path to its rows, whichever format the file is in."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inms.admin import Export, is_export
from inms.errors import InputError
from inms_apps.files.contents import UNDECODED, Contents, Place, ReadOptions, Row, Unreadable, not_text
from inms_apps.files.json_files import JsonReader
from inms_apps.files.text_tables import read_text_table

MAX_FILE_BYTES = 1_000_000_000
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")

_OPENS_JSON = re.compile(r'\s*+(?:(\{\s*")|[\[{])')
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Source:
    """A file, read once, so that a pipe will do. `-` is standard input."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self._options = options
        self._suffix = path.suffix.lower()
        with self._named_errors():
            data = _bytes(path)
            if data.startswith(_OLD_OFFICE):
                raise InputError(
                    "It is an old .xls workbook, or has a password. Save it as plain xlsx or CSV."
                )
            self._workbook = data if data.startswith(_ZIP) else None
            if options.sheet is not None and not self._workbook:
                raise InputError(f"It is not a workbook, so it has no sheet {options.sheet!r}. Drop --sheet.")
            self._text = "" if self._workbook else self._decoded(data)
        self.is_export = is_export(self._text)

    def export(self) -> Export:
        with self._named_errors():
            return Export(self._whole_text())

    def contents(self) -> Contents:
        """The file's pairs. Those of an export are the accepted ones."""
        if self.is_export:
            return _accepted_pairs(self.export())
        contents = Contents()
        with self._named_errors():
            if self._workbook:
                from inms_apps.files.workbooks import read_workbook

                read_workbook(self._workbook, self._options, contents)
            elif self._is_json():
                JsonReader(self._text, self._options.columns, contents).read()
            elif self._text.strip():
                read_text_table(self._whole_text(), self._options.columns, contents)
        return contents

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            joint = ", " if str(error).startswith(("line", "sheet")) else ": "
            raise InputError(f"{self.name}{joint}{error}") from error.__cause__

    def _decoded(self, data: bytes) -> str:
        """A stray byte stays, as a surrogate, for the reader to name. In JSONL it costs only its line."""
        encoding = self._options.encoding or json.detect_encoding(data)
        try:
            return data.decode(encoding, "surrogateescape").removeprefix("\ufeff")
        except LookupError:
            raise InputError(
                f"There is no encoding {encoding!r}. Pass one such as utf-8 or cp1252."
            ) from None
        except UnicodeDecodeError:
            raise InputError(not_text(encoding)) from None

    def _whole_text(self) -> str:
        if stray := UNDECODED.search(self._text):
            line = self._text.count("\n", 0, stray.start()) + 1
            raise InputError(f"line {line}: {not_text(self._options.encoding or 'UTF-8')}")
        return self._text

    def _is_json(self) -> bool:
        opening = _OPENS_JSON.match(self._text)
        # A table's title may start with a bracket, but not with a key.
        is_table = self._suffix in TABLE_SUFFIXES
        return self._suffix in JSON_SUFFIXES or bool(opening and (opening[1] or not is_table))


def _accepted_pairs(export: Export) -> Contents:
    return Contents(
        rows=[
            Row(Place(line), memory.prompt, memory.answer, {})
            for line, memory in zip(export.lines, export.memories, strict=True)
            if (memory.kind, memory.status) == ("pair", "accepted")
        ],
        unreadable=[Unreadable(Place(line), reason) for line, reason in export.unreadable],
    )


def _bytes(path: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            too_large = path.is_file() and path.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}. Check the path.") from error
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"It is over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
    return data
