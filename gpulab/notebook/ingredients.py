"""The kernels, functions, values and files that a %%gpu cell takes from elsewhere, and which of them are edited."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpusim.compile import includes, kernel_names, names_read, without_comments

from .stale import Broken

# Under "names" and under "files": each ingredient, with the digests of the texts that the lesson has for it.
Ingredients = dict[str, dict[str, list[str]]]


class Definition(NamedTuple):
    name: str
    text: str  # without its comments
    is_python: bool


def digest(code: str) -> str:
    """Blank lines and trailing spaces do not change what code does."""
    lines = [line.rstrip() for line in code.splitlines() if line.strip()]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def is_gpu_cell(cell: str) -> bool:
    return cell.lstrip().startswith("%%gpu")


def ingredients_of(cell: str, lesson: Sequence[str], folder: Path) -> Ingredients:
    """`lesson` is the source of its code cells, and `folder` is where it lies."""
    # A lesson may use a name again, and a learner may come back to this cell from further down.
    known = [definition for source in lesson if not is_gpu_cell(source) for definition in _definitions(source)]
    latest = {d.name: d for source in lesson[: lesson.index(cell)] for d in _definitions(source)}
    used, texts = dict[str, Definition](), [_body(cell)]
    for text in texts:
        new = {name: latest[name] for name in sorted(_reads(text)) if name in latest and name not in used}
        used |= new
        texts += [definition.text for definition in new.values() if definition.is_python]
    names = {name: [digest(d.text) for d in known if d.name == name] for name in used if used[name] in known}
    files = {os.path.relpath(path, folder): [digest(text)] for path, text in _files("\n".join(texts), folder)}
    return {"names": names, "files": files}


def edited(ingredients: Ingredients, shell: Any) -> list[str]:
    """Those that the learner has in another form, by the cells that they have run and the files that they have."""
    history, names = (shell.history_manager.input_hist_raw, shell.user_ns) if shell else ([], {})
    theirs = {d.name: digest(d.text) for source in history for d in _definitions(source)}
    theirs |= {name: "" for name, value in names.items() if isinstance(value, Broken)}
    files = {name: digest(_read(Path(name))) for name in ingredients.get("files", {}) if os.path.isfile(name)}
    return [
        Path(name).name
        for kind, own in (("names", theirs), ("files", files))
        for name, digests in ingredients.get(kind, {}).items()
        if name in own and own[name] not in digests
    ]


def _body(cell: str) -> str:
    return cell.lstrip().partition("\n")[2] if is_gpu_cell(cell) else cell


def _definitions(cell: str) -> Iterator[Definition]:
    if cell.lstrip().startswith("%%cuda"):
        yield from (Definition(name, without_comments(cell), False) for name in kernel_names(cell))
        return
    code = re.sub(r"(?m)^[%!].*", "", _body(cell))
    lines = re.sub(r"(?m)(^| )# .*", "", code).split("\n")
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(code).body:
            # As it was typed, since what ast.unparse makes of it depends on the version of Python.
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            text = "\n".join(lines[first - 1 : statement.end_lineno])
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                yield Definition(statement.name, text, True)
            elif isinstance(statement, ast.Assign):
                for node in (node for target in statement.targets for node in ast.walk(target)):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        yield Definition(node.id, text, True)


def _reads(text: str) -> Iterable[str]:
    try:
        return names_read(compile(text, "<cell>", "exec"))
    except SyntaxError:  # the commands of a terminal
        return ()


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _files(text: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """Those that the text names, the sources of the programs that it names, and what any of these include."""
    paths = []
    if terminal := re.match(r"\s*%%terminal *(?:--fails)? *(\S*)", text):
        folder /= terminal[1]
        paths = [path for path in sorted([*folder.glob("*.cu"), *folder.glob("*.c")]) if path.stem in text]
    paths += [folder / name for name in re.findall(r"[\w./-]+\.\w+", text)]
    seen = set[Path]()
    for path in paths:
        if os.path.isfile(path) and path.resolve() not in seen:
            seen.add(path.resolve())
            content = _read(path)
            paths += [path.parent / name for name in includes(content)]
            if "BEGIN SOLUTION" not in content:  # a learner's copy of an exercise always differs
                yield path, content
