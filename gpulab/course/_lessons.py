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


def programs(folder: Path) -> list[Path]:
    """The source files beside the lessons of `folder`, without what has been built from them."""
    return sorted(
        path for pattern in ("*", ".vscode/*") for path in folder.glob(f"programs/{pattern}") if _is_source(path)
    )


def _is_source(path: Path) -> bool:
    return path.name == "Makefile" or path.suffix in (".c", ".cu", ".cuh", ".h", ".gdb", ".json", ".txt")
