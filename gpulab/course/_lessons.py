"""Where the solved notebooks are."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
_FOLDERS = (_HERE / "notebooks", _HERE.parents[1] / "notebooks")  # in a wheel, in a checkout


def lessons() -> list[Path]:
    """The solved notebooks, in course order."""
    for folder in _FOLDERS:
        if found := sorted(folder.glob("[0-9][0-9]-*.ipynb")):
            return found
    raise RuntimeError(f"Found no lessons in {' or '.join(map(str, _FOLDERS))}. Install gpulab again.")
