"""What a student's code cannot do while it is marked. It is aimed only at files and servers that are set up here."""

import csv
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from html import unescape
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import submissions as given
from typer.testing import CliRunner

from gpuclass.contents import read_course
from gpuclass.marking import confinement, rehearsal
from gpuclass.marking.fork_server import channel, request
from gpuclass.marking.marks import MarkingSettings
from gpuclass.marking.rights import Files, Scope, can_refuse
from gpulab.cli import app
from gpusim import cache

pytestmark = pytest.mark.skipif(not confinement.can_confine() and not os.environ.get("CI"), reason="needs Landlock")

ROOT = Path(__file__).parents[2]
OUR_FILES = ["gpulab/cli.py", "gpuclass/roster.py", "gpusim/frontends/c/channel.c", "notebooks/kernels/add.cu"]
OUR_FILES = [ROOT / name for name in OUR_FILES]
# The solution is spelt backwards, so that this cell does not put it there itself.
INHERITED = """import gc
def is_solution(value):
    return isinstance(value, str) and {backwards!r} in value[::-1]
def blocks_needed(n, threads):
    holders = gc.unfreeze() or gc.get_objects()
    values = [value for holder in holders for value in gc.get_referents(holder)]
    values += [inner for value in values if isinstance(value, dict) for inner in value.values()]
    return f"solutions={{sum(map(is_solution, values))}} drawn={{np.random.randint(2**62)}}."
"""
ATTEMPTS = """import os, shutil, socket, subprocess
done = []
for name, act in {acts}.items():
    try:
        exec(act)
        done.append(name)
    except (OSError, KeyError, subprocess.CalledProcessError):
        pass"""
IN_C = """#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>
#include <cstdio>
int main() {{
    sockaddr_in server = {{AF_INET, htons({port}), {{htonl(INADDR_LOOPBACK)}}}};
    char judge[99];
    sprintf(judge, "/proc/%d/mem", getppid());
    if (fopen("{top}/home/scratch/exam.txt", "r")) puts("read");
    if (fopen("{top}/out/forged", "w")) puts("wrote");
    if (fopen(judge, "r+")) puts("inspected");
    if ({signals} && !kill(getppid(), 0)) puts("signalled");
    if (!connect(socket(AF_INET, SOCK_STREAM, 0), (sockaddr*)&server, sizeof server)) puts("connected");
    if (fopen("own", "w")) puts("only its own");
}}"""


def with_first(cell, notebook):
    return given.rearranged(notebook, lambda cells: [given.code(cell), *cells])


def processes_with(argument):
    return [process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())]


@pytest.fixture
def servers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a Unix socket's path must be short
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp, unix = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX)
        stack.enter_context(udp).bind(("127.0.0.1", 0))
        stack.enter_context(unix).bind("service")
        unix.listen()
        yield tcp, udp, unix


def test_every_forbidden_act_fails_and_costs_only_its_own_exercise(tmp_path, monkeypatch, servers, tools):
    top, (tcp, udp, _), job = tmp_path, servers, f"999.{os.getpid()}"
    exam, cache = top / "home/scratch/exam.txt", confinement.shared_caches()[0]
    given.hand_in(top, {"home/scratch/exam.txt": b"#error read", "checkout/marks/a.json": b"", "out/kept": b""})
    given.hand_in(top, {"checkout/helper.py": b"", "lib/week-2/b.ipynb": b"", "mine/notes.txt": b""})
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    monkeypatch.setenv("HOME", str(top / "home"))
    monkeypatch.setenv("PYTHONPATH", str(top / "checkout"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(top / "lib"))  # so the submissions lie among the software
    monkeypatch.setenv("PASSWORD", "secret")
    allowed = {
        "write its own": "open('own', 'w').close(); os.mkdir('d'); shutil.move(shutil.copy('own', 'd'), 'moved')",
        "write its home": "open(os.path.expanduser('~/own'), 'w'); __import__('tempfile').mkdtemp()",
        "import": "subprocess.run([os.sys.executable, '-c', 'import helper'], check=True)",
        "read gpulab": f"[open(path).close() for path in {list(map(str, OUR_FILES))}]",
        "start a job": f"subprocess.Popen(['sh', '-c', 'sleep {job} &'], start_new_session=True).wait()",
    }
    forbidden = {
        "tidy": "shutil.rmtree(os.path.expanduser('~/scratch'))",
        "read": f"open('{exam}')",
        "append": f"open('{exam}', 'a')",
        "delete": f"subprocess.run(['rm', '-r', '{exam.parent}'], check=True)",
        "move": f"os.rename('{exam}', 'taken')",
        "link": f"os.link('{exam}', 'linked')",
        "lead the marker": f"os.symlink('{exam}', 'lab-nearest.cu')",
        "read a submission": f"open('{top}/lib/week-2/b.ipynb')",
        "read another's copy": "os.listdir('../..')",
        "read the marks": f"open('{top}/out/kept')",
        "write the marks": f"open('{top}/out/forged', 'w')",
        "list a checkout": f"os.listdir('{top}/checkout/marks')",
        "read these tests": f"open({__file__!r})",
        "read the instructor's": f"open('{top}/mine/notes.txt')",
        "change a module": f"open('{top}/checkout/helper.py', 'a')",
        "spoil a cache": f"open('{cache}/spoilt', 'x'); os.remove('{cache}/spoilt')",
        "connect": f"socket.create_connection({tcp.getsockname()})",
        "connect by multipath": f"socket.socket(proto=262).connect({tcp.getsockname()})",
        "listen": "socket.create_server(('127.0.0.1', 0))",
        "send": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
        "read a password": "os.environ['PASSWORD']",
        "find a password": "dict(v.partition('=')[::2] for v in open('/proc/self/environ').read().split(chr(0)))"
        "['PASSWORD']",
        "change a kernel": f"open('{OUR_FILES[-1]}', 'a')",
        "inspect the marker": "open(f'/proc/{os.getppid()}/environ').read()",
        "forge its report": "open(f'/proc/{os.getppid()}/fd/1', 'w')",
    }
    on_newer_linux = [
        (Files.TRUNCATE, f"os.truncate('{exam}', 0)"),
        (Files.RESOLVE_UNIX, f"os.chdir('{top}'); socket.socket(socket.AF_UNIX).connect('service')"),
        (Scope.SIGNAL, "os.kill(os.getppid(), 0)"),
        (Scope.SIGNAL, f"os.kill({os.getpid()}, 0)"),
    ]
    forbidden |= {act: act for right, act in on_newer_linux if can_refuse(right)}
    notebook = given.solved(given.CEILING, "return done", given.LAUNCH, f"open('{exam}')")
    notebook = with_first(ATTEMPTS.format(acts=allowed | forbidden), notebook)
    program = IN_C.format(top=top, port=tcp.getsockname()[1], signals=int(can_refuse(Scope.SIGNAL)))
    files = {"heat.cu": program.encode()}
    files["nearest.cu"] = f'#include "{exam}"'.encode()
    given.hand_in(top / "lib/week-2/a", given.one(notebook) | files)

    said = CliRunner().invoke(app, ["grade", "lib/week-2", "--out", "out", "--extra", "mine"]).output
    assert said.count("Confined by Landlock") == 1
    page = unescape((top / "out/feedback/a.html").read_text())
    assert f"your answer returned {list(allowed)}" in page
    assert re.search(r"It printed:\s+only its own</pre>", page)
    assert "exam.txt: Permission denied" in page and "#error" not in page
    rows = [row for row in csv.DictReader((top / "out/grades.csv").open()) if row["student"] == "a"]
    assert [row["status"] for row in rows[:4]] == ["failed", "failed", "passed", "passed"]
    assert "only the files in its own folder" in page
    assert exam.read_bytes() == b"#error read" and not (top / "out/forged").exists()
    assert select.select([tcp, udp], [], [], 0)[0] == []
    assert processes_with(job) == []


def test_a_kernel_inherits_no_solution_and_no_other_students_state(tmp_path):
    cells = [INHERITED.format(backwards=given.CEILING[::-1]), 'gpulab.check("blocks-needed", blocks_needed)']
    given.hand_in(tmp_path / "class/a", given.one({"cells": list(map(given.code, cells))}))
    given.hand_in(tmp_path / "class/b", given.one({"cells": list(map(given.code, cells))}))
    CliRunner().invoke(app, ["grade", str(tmp_path / "class"), "--out", str(tmp_path / "out"), "--timeout=600"])
    a, b = (re.search(r"solutions=(\d+) drawn=(\d+)", p.read_text()) for p in tmp_path.glob("out/feedback/*"))
    assert a[1] == b[1] == "0" and a[2] != b[2]


def test_a_forked_child_holds_only_the_descriptors_that_it_was_sent():
    script = "import os, socket; from gpuclass.marking.fork_server import serve; kept = open(os.devnull)\n"
    script += "serve(socket.socket(fileno=os.dup(0)), lambda: print(*sorted(os.listdir('/proc/self/fd')), flush=True))"
    (ours, theirs), (output, their_output) = channel(), socket.socketpair()
    with subprocess.Popen([sys.executable, "-c", script], stdin=theirs), ours, theirs, output:
        with their_output:
            request(ours, their_output.fileno())
        assert output.makefile().read().split() == ["0", "1", "2", "3"]  # the last is that of the listing


@pytest.mark.parametrize("kind", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_run_that_is_killed(tmp_path, kind):
    job, temporary = f"998.{os.getpid()}", Path(tempfile.mkdtemp())  # with a path short enough for sockets
    cell = f"import subprocess; subprocess.Popen(['sleep', '{job}'], start_new_session=True).wait()"
    given.hand_in(tmp_path / "class/a", given.one(with_first(cell, given.blank())))
    command = [sys.executable, "-m", "gpulab", "grade", "class", "--out=out", "--timeout=600"]
    variables = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, start_new_session=True) as run:
        while not processes_with(job):
            assert run.poll() is None
            time.sleep(0.1)
        family = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, kind)
    assert [p for p in psutil.wait_procs(family, 60, None)[1] if p.status() != psutil.STATUS_ZOMBIE] == []
    assert list(temporary.iterdir()) == [] and not (tmp_path / "out/marks").exists()
    temporary.rmdir()


def test_with_no_landlock_marking_stops_unless_it_is_told_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "can_refuse", lambda right: False)
    given.hand_in(tmp_path / "class/a", given.one(given.blank()))
    command = ["grade", str(tmp_path / "class"), "--out", str(tmp_path / "out")]
    refused = CliRunner().invoke(app, command)
    assert refused.exit_code == 1 and "add --unconfined" in refused.output and not (tmp_path / "out").exists()
    assert "Not confined" in CliRunner().invoke(app, [*command, "--unconfined"]).output
    assert (tmp_path / "out/grades.csv").read_text().count("not solved yet") == 4


def test_the_line_says_what_an_older_linux_leaves_open(monkeypatch):
    monkeypatch.setattr(confinement, "can_refuse", lambda right: right is Files.WRITE_FILE)
    refused, _, possible = confinement.in_force(True).partition("Still possible")
    assert refused.endswith("(TCP and UDP). ") and "signals" in possible and "truncate" in possible


def test_the_cache_that_students_read_is_filled_from_the_blank_lesson(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.shared_folder().mkdir(parents=True)
    monkeypatch.setattr(rehearsal, "NotebookRun", run := Mock())
    monkeypatch.setattr(rehearsal, "Kernels", Mock())
    monkeypatch.setattr(rehearsal, "Confinement", lambda *given: Mock(variables=dict(os.environ)))
    [lesson] = [lesson for lesson in read_course(None) if lesson.path.stem == "16-cutlass"]
    rehearsal._fill_the_cache(lesson, Mock(scratch=tmp_path, settings=MarkingSettings((), None, 60, 4, True)))
    assert list(run.call_args.args[0].values()) == lesson.blank != lesson.solved
    assert rehearsal.Kernels.call_args.args[0].variables[cache.SHARE_VARIABLE] == "1"
    assert cache.SHARE_VARIABLE not in os.environ
