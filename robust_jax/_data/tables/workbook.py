"""Excel workbooks, as the text that saving a sheet as CSV would give."""

import contextlib
import csv
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

from ..._core.messages import InputError, flag

SUFFIXES = ".xlsx", ".xlsm"


def _is_a_table(sheet: Any) -> bool:
    """Unlike a sheet of notes, it has ten or more rows of several cells."""
    wide = (row for row in sheet.values if len(row) - row.count(None) > 1)
    return len([*itertools.islice(wide, 10)]) == 10


def text(path: Path, name: str | None) -> str:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(book):
            for each in book.worksheets:
                each.reset_dimensions()  # Some programs store wrong ones.
            filled = [each.title for each in book.worksheets if any(map(any, each.values))]
            if name is None:
                filled = [title for title in filled if _is_a_table(book[title])] or filled
            if name not in filled and (name or len(filled) > 1):
                raise InputError(f"Give {flag('sheet')} one of {path}'s: {', '.join(filled)}.")
            width, found = 0, io.StringIO()
            for row in book[name or filled[0]].values if filled else ():
                cells = [str(c).removesuffix(" 00:00:00") if c is not None else "" for c in row]
                width = max([width, *(i + 1 for i, cell in enumerate(cells) if cell)])
                csv.writer(found, lineterminator="\n").writerow([*cells, *[""] * width][:width])
            return found.getvalue()
    except InputError:
        raise
    except Exception as error:  # The library raises every kind.
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
