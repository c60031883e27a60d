"""Tables as people save them, and CSV that a spreadsheet can open safely."""

import csv
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpulab.hub import user_name
from gpusim.errors import UserError

MAX_BYTES = 20 * 2**20
Rows = dict[int, list[str]]  # by line
Headings = Mapping[str, Sequence[str]]  # for each kind of column, the letters of its usual headings


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky else value


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in (header, *rows))
    return text.getvalue().encode(errors="replace").decode()


def rows_of(content: bytes) -> list[dict[str, str]]:
    """Of a table that gpulab wrote."""
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def read_table(path: Path, headings: Headings, encoding: str | None = None) -> tuple[list[str], Rows]:
    """The row with the most known headings, in whichever sheet or under whichever delimiter, and the rows below it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path.name} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        readings = _sheets(path) if zipfile.is_zipfile(path) else _delimited(path, encoding)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if not any(readings):
        raise UserError(f"{path.name} is empty.")

    def likelihood(candidate: tuple[Rows, int]) -> tuple[int, int, int]:
        rows, line = candidate
        return len(places_of(rows[line], headings)), -line, len(rows[line])

    rows, top = max(((rows, line) for rows in readings for line in rows), key=likelihood)
    below = {line: row for line, row in rows.items() if line > top and row != rows[top]}
    if unclosed := [line for line, row in below.items() if row[-1].endswith("\0")]:
        raise UserError(f"{path.name}, line {unclosed[0]} opens a quotation mark that is never closed.")
    return rows[top], below


def _delimited(path: Path, encoding: str | None) -> list[Rows]:
    content = path.read_bytes()
    try:
        text = content.decode(encoding or json.detect_encoding(content)).replace("\0", "")
        readings = [_rows(text, delimiter) for delimiter in "\t;,"]
    except LookupError:
        raise UserError(f"There is no encoding {encoding!r}. Some usual ones are gbk, big5 and cp1252.") from None
    except (UnicodeError, csv.Error) as error:
        raise UserError(
            f"{path.name} is neither .xlsx nor CSV in {encoding or 'UTF-8'}. In a spreadsheet, save it as CSV UTF-8. "
            "For a roster, you can name its encoding instead, as in --encoding gbk."
        ) from error
    return readings if all(readings) else []


def _rows(text: str, delimiter: str) -> Rows:
    # A last line of NUL ends up inside a cell only if a quotation mark is left open.
    reader = csv.reader(io.StringIO(text + "\n\0", newline=None), delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        cells = list(map(_tidy, row))
        if any(cells) and row != ["\0"]:
            rows[line] = cells
        line = reader.line_num + 1
    return rows


def _sheets(path: Path) -> list[Rows]:
    from openpyxl import load_workbook

    try:
        sheets = load_workbook(io.BytesIO(path.read_bytes()), data_only=True).worksheets
    except (LookupError, OSError, SyntaxError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(f"{path.name} cannot be read as .xlsx. Save it as that again, or as CSV UTF-8.") from error
    tables = (
        [list(map(_shown, row)) for row in sheet.iter_rows()] for sheet in sheets if sheet.sheet_state == "visible"
    )
    return [{line: row for line, row in enumerate(table, 1) if any(row)} for table in tables]


def _shown(cell: Any) -> str:
    """An id such as 00123 is often kept as a number, with a format that gives it its zeros."""
    if isinstance(cell.value, int | float) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(0 if cell.number_format.strip("0") else len(cell.number_format))
    return "" if cell.value is None else _tidy(str(cell.value))


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def places_of(header: Sequence[str], headings: Headings) -> dict[str, int]:
    cells = [letters(cell) for cell in header]
    found = {kind: [cells.index(name) for name in names if name in cells] for kind, names in headings.items()}
    return {kind: places[0] for kind, places in found.items() if places}


def cells_of(row: Sequence[str], header: Sequence[str], places: Mapping[str, int], where: str) -> dict[str, str]:
    if any(row[len(header) :]):
        raise UserError(f"{where} has more cells than there are headings. Put quotes around a text that has a comma.")
    return {kind: row[place] for kind, place in places.items() if place < len(row)}


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", user_name(text))
