import errno
import re
from base64 import b64encode
from pathlib import Path

import nbformat
import pytest
from nbformat import v4

from gpuclass.handout import hand_out, learner_copy
from gpuclass.lessons import lessons
from gpuclass.markers import remove_solutions

SOLVED = "def f():\n    ### BEGIN SOLUTION\n    return 42\n    ### END SOLUTION"
STUB = "def f():\n    # YOUR CODE HERE\n    raise NotImplementedError()"


def write_lesson(path, source=SOLVED):
    cell = v4.new_code_cell(source, id="answer", execution_count=3, outputs=[v4.new_output("stream", text="42")])
    cell.metadata = {"tags": ["exercise"], "execution": {"iopub.status.idle": "2026-01-01T00:00:00Z"}}
    notebook = v4.new_notebook(cells=[v4.new_markdown_cell("# A 16×16 tile", id="title"), cell])
    notebook.metadata = {"gpulab": {"version": 1, "card": "H200"}, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)
    return path


@pytest.fixture
def solved(tmp_path):
    return [write_lesson(tmp_path / name) for name in ("00-first.ipynb", "01-second.ipynb")]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SOLVED, STUB),
        (f"{SOLVED}\n\n{SOLVED}\n", f"{STUB}\n\n{STUB}\n"),
        (SOLVED.replace("\n", "\r\n"), STUB.replace("\n", "\r\n", 1)),
        (
            "%%cuda\n__global__ void f() {\n\t// BEGIN SOLUTION  \n\tint i;\n// END SOLUTION\n}",
            "%%cuda\n__global__ void f() {\n\t// YOUR CODE HERE\n}",
        ),
        ("\nx = 1  # no solution\n\n", "\nx = 1  # no solution\n\n"),
        ("", ""),
    ],
)
def test_a_solution_becomes_a_stub(source, expected):
    assert remove_solutions(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x\n### BEGIN SOLUTION\ny", "line 2: the solution has no '### END SOLUTION'"),
        ("x\n// END SOLUTION", "line 2: .* has no BEGIN"),
        ("### BEGIN SOLUTION\n### BEGIN SOLUTION\n### END SOLUTION", "line 2: expected '### END"),
        ("// BEGIN SOLUTION\n### END SOLUTION", "line 2: expected '// END"),
        ("# BEGIN SOLUTION\nx\n# END SOLUTION", "line 1: a marker starts with"),
        ("x = 1  ### BEGIN SOLUTION\n### END SOLUTION", "line 1: .* alone on its line"),
    ],
)
def test_a_bad_marker_is_an_error(source, message):
    with pytest.raises(ValueError, match=message):
        remove_solutions(source)


def test_the_copy_keeps_the_lesson_and_drops_the_run(solved, tmp_path):
    first, _ = hand_out(solved, tmp_path / "new" / "my course")
    notebook = nbformat.read(first, as_version=4)
    nbformat.validate(notebook)
    title, answer = notebook.cells
    assert (title.id, title.source) == ("title", "# A 16×16 tile")
    assert (answer.id, answer.source, answer.outputs, answer.execution_count) == ("answer", STUB, [], None)
    assert answer.metadata == {"tags": ["exercise"]}
    assert notebook.metadata == {"gpulab": {"version": 1}, "language_info": {"name": "python"}}


def test_existing_work_is_kept_and_a_missing_lesson_comes_back(solved, tmp_path):
    first, second = hand_out(solved, tmp_path / "course")
    first.write_text("my work")
    second.unlink()
    assert hand_out(solved, tmp_path / "course") == [second]
    assert first.read_text() == "my work"
    assert sorted(first.parent.iterdir()) == [first, second]


def test_a_link_to_work_that_is_not_mounted_is_kept(solved, tmp_path):
    link = tmp_path / "course" / solved[0].name
    link.parent.mkdir()
    link.symlink_to(tmp_path / "unplugged")
    assert link not in hand_out(solved, link.parent)
    assert link.is_symlink()


def test_a_bad_lesson_is_named_and_nothing_is_written(solved, tmp_path):
    write_lesson(solved[1], "### BEGIN SOLUTION")
    with pytest.raises(RuntimeError, match=r"01-second\.ipynb, cell 2, line 1"):
        hand_out(solved, tmp_path / "course")
    assert not (tmp_path / "course").exists()


@pytest.mark.parametrize("text", ["", "{not json", "[]", '{"nbformat": 4}'])
def test_a_damaged_lesson_is_named(tmp_path, text):
    (tmp_path / "00-bad.ipynb").write_text(text)
    with pytest.raises(RuntimeError, match=r"Cannot read .*00-bad\.ipynb"):
        learner_copy(tmp_path / "00-bad.ipynb")


@pytest.mark.parametrize(("name", "message"), [("file", "is not a folder"), ("file/in", "Not a directory")])
def test_a_file_in_the_way_is_named(solved, tmp_path, name, message):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(RuntimeError, match=message):
        hand_out(solved, tmp_path / name)
    assert (tmp_path / "file").read_text() == "mine"


def test_a_full_disk_leaves_no_half_written_lesson(solved, tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text(content[:100].decode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(RuntimeError, match=r"Cannot write to .*No space left"):
        hand_out(solved, tmp_path / "course")
    assert list((tmp_path / "course").iterdir()) == []


def test_lessons_come_in_order_from_the_first_folder_that_has_any(solved, tmp_path, monkeypatch):
    write_lesson(tmp_path / "Untitled.ipynb")
    monkeypatch.setattr("gpulab.core.surroundings._COURSE_FOLDERS", (tmp_path / "absent", tmp_path))
    assert lessons() == solved
    monkeypatch.setattr("gpulab.core.surroundings._COURSE_FOLDERS", (tmp_path / "absent",))
    with pytest.raises(RuntimeError, match="Found no lessons"):
        lessons()


def test_programs_come_without_solutions_or_builds_and_edits_are_kept(solved, tmp_path):
    source = write_lesson(solved[0], "open('programs/task.c')").parent / "programs"
    (source / "build").mkdir(parents=True)
    (source / "build/old.txt").touch()
    (source / "a.out").touch()
    (source / "task.c").write_text("{\n    // BEGIN SOLUTION\n    secret();\n    // END SOLUTION\n}\n")
    hand_out(solved, tmp_path / "course")
    copy = tmp_path / "course/programs/task.c"
    assert not {"build", "a.out"} & {path.name for path in copy.parent.iterdir()}
    assert copy.read_text() == "{\n    // YOUR CODE HERE\n}\n"
    copy.write_text("mine")
    hand_out(solved, tmp_path / "course")
    assert copy.read_text() == "mine"


def test_an_instructors_version_of_a_lesson_keeps_its_diagrams(tmp_path):
    (tmp_path / "mine").mkdir()
    (own := tmp_path / "mine" / lessons()[9].name).write_bytes(lessons()[9].read_bytes())
    hand_out([own], tmp_path / "course")
    diagram = b64encode((lessons()[9].with_suffix("") / "swizzle.png").read_bytes()).decode()
    assert f"](data:image/png;base64,{diagram})" in (tmp_path / "course" / own.name).read_text("utf-8")


def test_no_lesson_needs_another_file_to_show_its_diagrams():
    texts = [cell.source for lesson in lessons() for cell in learner_copy(lesson).cells]
    links = [link for text in texts for link in re.findall(r"(?s)!\[.*?\]\((.{22})", text)]
    assert len(links) > 40 and set(links) == {"data:image/png;base64,"}


@pytest.mark.parametrize(
    ("text", "is_embedded"),
    [
        ("![a[0] and b](my%20plan.PNG)", True),
        ('![](my%20plan.PNG "A title")', True),
        ('<img width=200 src="my%20plan.PNG">', True),
        ("![pasted](attachment:image.png)", True),
        ("![](missing.png) ![](attachment:missing.png) ![](https://example.org/my%20plan.PNG)", False),
        ("![](lesson.ipynb) [a link](my%20plan.PNG)", False),
    ],
)
def test_an_instructors_pictures_travel_in_the_notebook(tmp_path, text, is_embedded):
    (tmp_path / "my plan.PNG").write_bytes(b"plan")
    cell = v4.new_markdown_cell(text, attachments={"image.png": {"image/png": "cGxh\nbg==\n"}})
    nbformat.write(v4.new_notebook(cells=[cell]), tmp_path / "lesson.ipynb")
    embedded = re.sub(r"my%20plan.PNG|attachment:image.png", "data:image/png;base64,cGxhbg==", text)
    assert learner_copy(tmp_path / "lesson.ipynb").cells[0].source == (embedded if is_embedded else text)
