"""Rows from each visible sheet of an xlsx workbook that has a header."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple

from inms.errors import InputError, describe
from inms_apps.files import tables
from inms_apps.files.cells import shown
from inms_apps.files.contents import BadRowError, Contents, Place, ReadOptions

MAX_UNPACKED_BYTES = 500_000_000
MAX_UNPACKED_RATIO = 200
_ANY_RATIO_UP_TO_BYTES = 10_000_000
_MOST_ROWS = 1_048_576
# A second header, further down, may be wider than the first.
_SPARE_COLUMNS = 10
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+):[A-Z]+(\d+)""")
_NOT_WORKED_OUT = "is a formula that was never worked out. Open the workbook in a spreadsheet, and save it."


def read_workbook(data: bytes, options: ReadOptions, contents: Contents) -> None:
    try:
        _refuse_bomb(data)
        with warnings.catch_warnings():
            # They concern styles and drawings that openpyxl would drop on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            _read_sheets(data, options, contents)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises whatever its XML leads to.
        raise InputError(
            f"It is not a sound xlsx workbook ({describe(error).splitlines()[0]}). Save it again as xlsx or CSV."
        ) from error


def _refuse_bomb(data: bytes) -> None:
    # zipfile unpacks no more of a part than the size that it declares.
    unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    if unpacked > min(MAX_UNPACKED_BYTES, max(_ANY_RATIO_UP_TO_BYTES, MAX_UNPACKED_RATIO * len(data))):
        raise InputError(
            f"It unpacks to {unpacked:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}, and {MAX_UNPACKED_RATIO} "
            "times the file's size. Save the sheet as CSV."
        )


def _read_sheets(data: bytes, options: ReadOptions, contents: Contents) -> None:
    @cache
    def book(results: bool) -> Any:
        """openpyxl gives either formulas or their results, and only both show that a result is missing."""
        return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)

    tried: list[list[str]] = []
    any_header = False
    for name in _chosen_sheets(book(False).worksheets, options.sheet, contents):
        for place, cells in islice(_rows(book, name, None), tables.HEADER_WITHIN_ROWS):
            tried.append([cell if isinstance(cell, str) else "" for cell in cells])
            if header := tables.as_header(place, tried[-1], options.columns):
                rows = _rows(book, name, header.width + _SPARE_COLUMNS)
                below = islice(_filled_down(rows, book(False)[name]), place.line, None)
                tables.read_rows(header, below, contents)
                any_header = True
                break
        else:
            contents.notes.append(f"The sheet {name!r} has no header of pairs, and was left out.")
    if not any_header:
        raise tables.no_header(tried, options.columns)


def _chosen_sheets(sheets: list[Any], wanted: str | None, contents: Contents) -> list[str]:
    if wanted is None:
        hidden = [sheet.title for sheet in sheets if sheet.sheet_state != "visible"]
        contents.notes += (f"The hidden sheet {name!r} was left out. --sheet reads it." for name in hidden)
        return [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
    names = [sheet.title for sheet in sheets]
    if found := [name for name in names if name.strip().casefold() == wanted.strip().casefold()]:
        return found
    raise InputError(f"It has no sheet {wanted!r}. Pass --sheet one of: {', '.join(map(repr, names))}.")


def _rows(
    book: Callable[[bool], Any], name: str, width: int | None
) -> Iterator[tuple[Place, list[tables.Cell]]]:
    def cells(results: bool) -> Iterator[tuple[int, Any]]:
        sheet = book(results)[name]
        # Some programs write a wrong size, at which openpyxl would stop.
        sheet.reset_dimensions()
        yield from enumerate(sheet.iter_rows(max_col=width), 1)

    worked_out = cells(True)
    for number, row in cells(False):
        if number > _MOST_ROWS:
            raise InputError(f"The sheet {name!r} has more than {_MOST_ROWS:,} rows. Split it.")
        results = row
        if any(cell.data_type == "f" for cell in row):
            results = next(found for at, found in worked_out if at == number)
        yield Place(number, sheet=name), list(map(_cell, row, results))


def _filled_down(
    rows: Iterator[tuple[Place, list[tables.Cell]]], sheet: Any
) -> Iterator[tuple[Place, list[tables.Cell]]]:
    """A cell that is merged over several rows belongs to each, though only the top one stores it."""
    starts = defaultdict(list)
    # openpyxl lists merged ranges only if it holds every cell in memory, and has no public way to a sheet's XML.
    with sheet._get_source() as xml:  # noqa: SLF001 - checked in tests/test_internals.py
        for corner, bottom in _MERGED.findall(xml.read()):
            top, column = coordinate_to_tuple(corner.decode())
            starts[top].append((column - 1, int(bottom)))
    merged: dict[int, tuple[int, tables.Cell]] = {}
    for place, cells in rows:
        merged |= {at: (last, cells[at]) for at, last in starts.pop(place.line, ()) if at < len(cells)}
        if merged and not tables.is_blank(cells):
            for at, (last, cell) in merged.items():
                if place.line <= last:
                    cells[at] = cell
        yield place, cells


def _cell(cell: Any, result: Any) -> tables.Cell:
    # A formula that gave empty text has the type "str".
    if cell.data_type == "f" and result.value is None and result.data_type != "str":
        return BadRowError(_NOT_WORKED_OUT)
    return shown(result)
