"""The helper stays small, and a name in the three packages means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_HELPER_LINES, MOST_PAGE_LINES = 7_500, 60


def sources(*packages):
    for package in packages:
        assert (ROOT / package / "__init__.py").exists()
        yield from (path for path in (ROOT / package).rglob("*.py") if ".ipynb_checkpoints" not in path.parts)


def lines_in(path):
    return len(path.read_text(encoding="utf-8").splitlines())


def assert_unique(names_in):
    files = defaultdict(list)
    for path in sources("gpulab", "gpusim", "gpuclass"):
        for name in names_in(path):
            files[name].append(path.relative_to(ROOT).as_posix())
    repeated = [f"{name}: {', '.join(found)}" for name, found in files.items() if len(found) > 1]
    assert not repeated, "\n".join(repeated)


def test_the_helper_is_small():
    assert sum(map(lines_in, sources("gpulab"))) <= MOST_HELPER_LINES


def test_no_two_files_share_a_name():
    assert_unique(lambda path: {path.stem} - {"__init__", "__main__"})


def test_no_two_classes_share_a_name():
    def classes(path):
        return [node.name for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]

    assert_unique(classes)


def test_the_packages_are_described_on_one_page():
    assert lines_in(ROOT / "docs/package.md") <= MOST_PAGE_LINES
