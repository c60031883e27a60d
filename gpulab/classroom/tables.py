"""CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky else value


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in (header, *rows))
    return text.getvalue().encode(errors="replace").decode()
