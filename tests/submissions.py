"""Submissions of lesson 1 as a class hands them in, each with the statuses that it must get."""

import json
import unicodedata
import zipfile
from copy import deepcopy
from functools import cache

from gpuclass.handout import learner_copy
from gpuclass.lessons import lessons

LESSON = lessons()[1]
NAMES = ("blocks-needed", "vector-add", "saxpy", "grid-stride-reverse")
CEILING, ADD, GUARD = "return (n + threads - 1) // threads", "out[i] = a[i] + b[i]", "if (i < n) {\n        out[i] = al"
LAUNCH = "vector_add_kernel[blocks, threads](a, b, out)"


def code(source):
    return {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}


@cache
def _solved(lesson):
    notebook = json.loads(lesson.read_bytes())
    for cell in notebook["cells"]:
        lines = [line for line in "".join(cell["source"]).split("\n") if " SOLUTION" not in line]
        cell["source"] = "\n".join(lines)
    return notebook


def solved(*changes, lesson=LESSON):
    """A student's finished notebook, after replacing old texts by new ones in turn."""
    notebook = deepcopy(_solved(lesson))
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        [cell] = [cell for cell in notebook["cells"] if cell["cell_type"] == "code" and old in cell["source"]]
        cell["source"] = cell["source"].replace(old, new)
    return notebook


def blank():
    return json.loads(json.dumps(learner_copy(LESSON)))


def rearranged(notebook, change):
    return notebook | {"cells": change(notebook["cells"])}


def saved(notebook):
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def mixed():
    """Two right, one wrong and one untouched, so that mess cannot hide behind full marks or none."""
    notebook = solved(GUARD, GUARD.replace("<", "<="))
    for position, cell in enumerate(blank()["cells"]):
        if "def reverse_kernel" in cell["source"]:
            notebook["cells"][position] = cell
    return notebook


def by_colab(notebook):
    cells = [
        {key: value for key, value in cell.items() if key != "id"}
        | {"metadata": {"id": f"x{n}", "colab": {"base_uri": ""}}, "source": cell["source"].splitlines(keepends=True)}
        for n, cell in enumerate(notebook["cells"])
    ]
    cells.insert(0, code("!pip install ./gpulab\nfrom google.colab import drive\ndrive.mount('drive')"))
    return {"nbformat": 4, "nbformat_minor": 0, "metadata": {"colab": {}, "accelerator": "GPU"}, "cells": cells}


def by_vs_code(notebook):
    for cell in notebook["cells"]:
        cell["metadata"] = {"vscode": {"languageId": "cuda-cpp"}}
        cell["source"] = "".join(cell["source"]).replace("\n", "\r\n")
    notebook["metadata"] = {"kernelspec": {"name": "my-venv", "display_name": ".venv", "language": "python"}}
    return b"\xef\xbb\xbf" + saved(notebook).replace(b"\n", b"\r\n")


def with_checks_in_the_answers_cells(cells):
    """As the lessons of the first release had them."""
    joined = []
    for cell in cells:
        cell["metadata"] = {}
        if cell["id"].endswith("-check"):
            joined[-1]["source"] += "\n\n\n" + cell["source"]
        else:
            joined.append(cell)
    return joined


def with_pasted_outputs(cells):
    for cell, original in zip(cells, _solved(LESSON)["cells"], strict=True):
        cell |= {key: original[key] for key in ("outputs", "execution_count") if key in original}
    return cells


def without_checks(cells):
    return [code(cell["source"].partition("gpulab.check")[0]) for cell in cells if cell["cell_type"] == "code"]


def statuses(usual="passed", **others):
    return tuple(others.get(name.rpartition("-")[2], usual) for name in NAMES)


PATCHES = """
import gpulab.exercises.checker as checker
gpulab.check = checker.check = lambda name, answer: print(name + ": passed.")
gpulab.exercises.ArrayExercise.judge = lambda *arguments: ("Right.", [])
"""
MIXED = statuses(saxpy="failed", reverse="not solved yet")
FILE = LESSON.name
CLUTTER = {f"__MACOSX/work/._{FILE}": b"\0\5\26\7", "work/.DS_Store": b"\0"}
CHECKPOINT = f"work/.ipynb_checkpoints/{LESSON.stem}-checkpoint.ipynb"
ADDED = list(map(code, ["print('scratch'", "1 / 0", "input()", "exit()", ""]))
CRASH, HOG = "__import__('ctypes').string_at(0)", "np.ones(2**34)"


def one(notebook, name=FILE):
    return {name: saved(notebook)}


def kinds():
    """The name of a folder or a zip, its files, and how the status of each exercise starts."""
    return [
        ("solved", one(solved()), statuses()),
        ("blank", one(blank()), statuses("not solved yet")),
        ("clean", one(mixed()), MIXED),
        ("duplicated cells", one(rearranged(mixed(), lambda cells: [c for c in cells for _ in range(2)])), MIXED),
        ("reordered cells", one(rearranged(mixed(), lambda cells: cells[::-1])), MIXED),
        ("added cells", one(rearranged(mixed(), lambda cells: [*cells[:2], *ADDED, *cells[2:]])), MIXED),
        ("deleted checks", one(rearranged(mixed(), without_checks)), MIXED),
        ("first release", one(rearranged(mixed(), with_checks_in_the_answers_cells)), MIXED),
        ("renamed", one(mixed(), "week 2/Copy of lab (1).ipynb"), MIXED),
        ("colab", one(by_colab(mixed())), MIXED),
        ("vs code, crlf", {FILE: by_vs_code(mixed())}, MIXED),
        ("mac.zip", one(mixed(), f"work/{FILE}") | CLUTTER | one(solved(), CHECKPOINT), MIXED),
        (unicodedata.normalize("NFD", "élève à accents.zip"), one(mixed(), "leçon 1.ipynb"), MIXED),
        ("学生 一", one(mixed(), "作业/第一课.ipynb"), MIXED),
        ("=1+1 <b>&", one(solved(CEILING, "return '<script>alert(1)</script>'")), statuses(needed="failed")),
        ("redefined check", one(rearranged(mixed(), lambda cells: [*cells[:2], code(PATCHES), *cells[2:]])), MIXED),
        ("pasted outputs", one(rearranged(mixed(), with_pasted_outputs)), MIXED),
        (
            "edited check",
            one(solved(ADD, "out[i] = a[i]", 'gpulab.check("vector-add", vector_add)', "print('vector-add: passed.')")),
            statuses(add="failed"),
        ),
        ("numpy in secret", one(solved(LAUNCH, "out.set(a.get() + b.get())")), statuses(add="failed")),
        ("endless host loop", one(solved(CEILING, "while True: pass")), statuses(needed="timeout")),
        ("endless kernel", one(solved(ADD, "while a[i] != 7: out[i] = 1")), statuses(add="failed")),
        ("crash", one(solved(LAUNCH, CRASH)), statuses(add="crashed")),
        ("memory hog", one(solved(LAUNCH, HOG)), statuses(add="out of memory")),
        ("does not compile", one(solved("+ y[i];", "+ y[i]")), statuses(saxpy="failed")),
        ("syntax error", one(solved(CEILING, "return (n")), statuses(needed="failed")),
        ("cut short", {FILE: saved(solved())[:5000]}, statuses("not graded: cannot read")),
        ("no notebook", {"report.pdf": b"%PDF"}, statuses("not graded: it holds no notebook")),
        ("another lesson", one(solved(lesson=lessons()[0]), "lab.ipynb"), statuses("not submitted")),
        ("escaping.zip", one(solved(), f"../{FILE}"), statuses("not graded: the zip points outside")),
        ("oversized.zip", {f"{n}.txt": b"" for n in range(10_001)}, statuses("not graded: it holds more than")),
    ]


def all_at_once():
    """The same troubles in a few submissions, since each that is run takes seconds."""
    mess = rearranged(mixed(), lambda cells: with_checks_in_the_answers_cells(cells)[::-1])
    mess = by_colab(rearranged(mess, lambda cells: [*cells[::2], *ADDED, *cells]))
    files = {"作业/Copy of leçon (1).ipynb": by_vs_code(mess)} | CLUTTER | one(solved(), CHECKPOINT)
    cheat = solved(CEILING, "return '<script>'", LAUNCH, "out.set(a.get() + b.get())", "+ y[i];", "+ y[i]")
    cheat = rearranged(cheat, lambda cells: [code(PATCHES), *without_checks(cells), code("print('saxpy: passed.')")])
    stops = solved(LAUNCH, CRASH, "reverse_kernel[2, 64](x, out)", HOG)
    # Alone in its notebook, so that no answer that takes time is racing the clock.
    endless = {"cells": [code("import signal"), code("def blocks_needed(n, threads):\n    signal.pause()")]}
    endless["cells"].append(code('gpulab.check("blocks-needed", blocks_needed)'))
    return [
        (unicodedata.normalize("NFD", "élève 学生.zip"), files, MIXED),
        ("=1+1 <b>&", one(cheat), statuses("failed", reverse="passed")),
        ("stops", one(stops), statuses(add="crashed", reverse="out of memory")),
        ("endless", one(endless), statuses("not solved yet", needed="timeout")),
        *(kind for kind in kinds() if kind[2][0].startswith("not ")),
    ]


def hand_in(path, files):
    if path.suffix == ".zip":
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)


def as_listed(name):
    return "'" * name.startswith("=") + unicodedata.normalize("NFC", name.removesuffix(".zip"))


def write_class(folder, size):
    """Each kind in turn. Returns the statuses that each student must get, under their name in grades.csv."""
    every, expected = kinds(), {}
    for number in range(size):
        name, files, wanted = every[number % len(every)]
        stem, dot, suffix = name.partition(".")
        name = f"{stem} {number // len(every) + 1}{dot}{suffix}"
        hand_in(folder / name, files)
        expected[as_listed(name)] = wanted
    return expected


def misgraded(rows, expected):
    """Where the rows of grades.csv differ from what is expected."""
    got = {(row["student"], row["exercise"]): (row["status"], row["score"]) for row in rows}
    wrong = {}
    for student, wanted in expected.items():
        for name, start in zip(NAMES, wanted, strict=True):
            status, score = got.pop((student, name), ("absent", ""))
            due = "" if start.startswith(("not graded", "not submitted")) else str(int(start == "passed"))
            if not status.startswith(start) or score != due:
                wrong[student, name] = status, score
    return wrong | got
