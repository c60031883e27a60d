import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from typer.testing import CliRunner

from gpuclass.lessons import lessons
from gpulab.cli import app
from gpulab.exercises.tables import course_exercises
from gpusim.errors import UserError


def gpulab(*arguments):
    return CliRunner().invoke(app, list(arguments))


@pytest.fixture
def solved(tmp_path, monkeypatch):
    """Two small lessons in place of the real ones, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "solved" / name for name in ("00-first.ipynb", "01-second.ipynb")]
    paths[0].parent.mkdir()
    for path in paths:
        nbformat.write(nbformat.v4.new_notebook(), path)
    monkeypatch.setattr("gpulab.core.surroundings._COURSE_FOLDERS", (paths[0].parent,))
    yield paths
    course_exercises.cache_clear()  # or later tests would find this course's, which are none


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpulab", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("start", "doctor", "record"))
    assert not re.findall(r"\| +(numba|jupyterlab|nbformat|matplotlib|cupy)$", done.stderr, re.MULTILINE)


def test_a_fault_of_ours_is_not_passed_off_as_the_users(solved, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("ours")

    monkeypatch.setattr("gpuclass.solved.progress", broken)
    assert isinstance(gpulab("progress").exception, RuntimeError)


def test_start_says_what_it_wrote(solved):
    assert gpulab("start", "--no-launch").output == "Lessons in my-course: 2 written, 0 already there.\n"
    Path("my-course/00-first.ipynb").unlink()
    assert gpulab("start", "--no-launch").output == "Lessons in my-course: 1 written, 1 already there.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solved/00-first.ipynb"], "is not a folder"),
        (["solved"], "holds the solved lessons"),
        (["my", "course"], "'course' is extra"),
        (["--", "--port", "9999"], "Name the folder before"),
    ],
)
def test_start_refuses_a_bad_folder(solved, arguments, message):
    result = gpulab("start", "--no-launch", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert os.listdir() == ["solved"]


def test_start_without_jupyterlab_still_writes_the_copy(solved, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", None)
    result = gpulab("start")
    assert result.exit_code == 1
    assert "Cannot start JupyterLab" in result.stderr
    assert Path("my-course/00-first.ipynb").exists()


def test_start_serves_the_real_lessons_behind_a_token(tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def get(path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", path, headers=headers)
        return connection.getresponse()

    names = sorted([*(lesson.name for lesson in lessons()), "programs", "glossary.md", "cheatsheet.md"])
    private = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    command = [sys.executable, "-m", "gpulab", "start", str(tmp_path / "my course"), "--", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | private) as lab:
        try:
            token = next(found[1] for line in lab.stderr if (found := re.search(r"token=(\w+)", line)))
            while lab.poll() is None and not listening():  # it prints the link before it listens
                time.sleep(0.1)
            listing = json.load(get("/api/contents", Authorization=f"token {token}"))
            assert sorted(item["name"] for item in listing["content"]) == names
            assert get("/").headers["Location"].startswith(f"/lab/tree/{names[0]}")
            assert get("/api/contents").status == 403
        finally:
            lab.kill()


def test_record_takes_the_named_notebooks_or_all(solved, monkeypatch):
    calls = []
    monkeypatch.setattr("gpuclass.recording_lessons.record_all", calls.append)
    assert gpulab("record").exit_code == 0
    assert gpulab("record", str(solved[1])).exit_code == 0
    assert gpulab("record", "absent.ipynb").exit_code == 2
    assert calls == [solved, solved[1:]]


def test_record_shows_a_refusal_as_one_line(solved, monkeypatch):
    def refuse(paths):
        raise UserError("Recording needs a GPU.")

    monkeypatch.setattr("gpuclass.recording_lessons.record_all", refuse)
    result = gpulab("record")
    assert (result.exit_code, result.stderr) == (1, "Error: Recording needs a GPU.\n")
