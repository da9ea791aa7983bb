"""An Excel workbook's cells as text."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from io import BytesIO
from pathlib import Path
from typing import Any

from w2m_ns.errors import W2MError

SIGNATURES = b"PK\3\4", b"\xd0\xcf\x11\xe0"
"""A ZIP file; and the container of .xls, and of any workbook that has a password."""
MAX_UNPACKED = 256 << 20
MAX_CELLS = 10_000_000
"""Of all sheets: their rows times their columns."""
_LAST_ROW = 2**20
"""Excel's."""

Sheet = dict[int, list[str]]
"""The rows that are not empty, by their number. All are equally long."""


def read_sheets(path: Path, content: bytes) -> dict[str, Sheet]:
    """Those that are visible and not empty. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise W2MError(f"The workbook {path} unpacks past the limit of {MAX_UNPACKED >> 20} MB.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it does not know
            with closing(load_workbook(BytesIO(content), read_only=True, data_only=True, keep_links=False)) as book:
                return dict(_sheets(path, book))
    except W2MError:
        raise
    except Exception:  # openpyxl has no exception of its own for what it cannot parse
        raise W2MError(
            f"{path} is not an .xlsx workbook, is damaged, or has a password. Save it as .xlsx or as CSV UTF-8."
        ) from None


def _sheets(path: Path, book: Any) -> Iterator[tuple[str, Sheet]]:
    room = MAX_CELLS
    for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
        sheet.reset_dimensions()  # some programs state them wrongly
        rows, width, cells = Sheet(), 0, 0
        for number, row in enumerate(sheet.iter_rows(), 1):
            if any(texts := [*map(_text, row)]):
                rows[number], width = texts, max(width, len(texts))
            if max(cells := cells + len(row), len(rows) * width) > room or number > _LAST_ROW:
                raise W2MError(f"The workbook {path} is past the limit of {MAX_CELLS:,} cells.")
        room -= max(cells, len(rows) * width)
        if rows:
            yield sheet.title, {number: texts + [""] * (width - len(texts)) for number, texts in rows.items()}


def _text(cell: Any) -> str:
    """A number keeps its leading zeros, since it may be someone's id. A date is in ISO 8601."""
    from openpyxl.utils.escape import unescape

    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float() if value == int(value):
            return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
        case float():
            return f"{value:.15g}"  # Excel's precision
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case _:
            return unescape(str(value))
