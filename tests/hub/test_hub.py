"""A real hub on loopback, from the shipped configuration. Processes stand in for containers."""

import csv
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, urlencode, urlsplit
from uuid import uuid4

import nbformat
import psutil
import pytest
import requests
import websocket

from gpulab.cli import logins

SHIPPED = Path(__file__).parents[2] / "docker/hub/jupyterhub_config.py"
LOOPBACK = """
from jupyterhub.spawner import SimpleLocalProcessSpawner
from gpulab.hub._seats import Seated

class Processes(Seated, SimpleLocalProcessSpawner):
    pass

load_subconfig("{shipped.name}", "{shipped.parent}")
c.JupyterHub.spawner_class = Processes
c.Processes.home_dir_template = "{folder}/homes/{{username}}"
c.Processes.args = ["--allow-root"]
c.JupyterHub.bind_url = "http://127.0.0.1:{0}"
c.JupyterHub.hub_bind_url = c.JupyterHub.hub_connect_url = "http://127.0.0.1:{1}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{2}"
c.ConfigurableHTTPProxy.command = ["configurable-http-proxy", "--proxy-timeout=600000"]  # for a busy machine
"""
USERS = ["student-1", "学生-2", "l'étudiant.3"]  # no address: PyPI's proxy, unlike the image's, garbles an @
PATIENCE = 600  # seconds; only a hang comes near it


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Hub:
    def __init__(self, folder):
        self.folder, ports = folder, free_ports(3)
        self.url = f"http://127.0.0.1:{ports[0]}"
        (folder / "loopback.py").write_text(LOOPBACK.format(*ports, shipped=SHIPPED, folder=folder))
        # jsonschema does without this package, which takes seconds to import in each of a dozen processes.
        (folder / "rfc3987_syntax.py").write_text("raise ImportError")

    def enrol(self, users, **options):
        """The passwords that this made."""
        (self.folder / "roster.csv").write_text("\n".join(["username", *users]), encoding="utf-8")
        logins(self.folder / "roster.csv", self.folder / "logins", **options)
        with max(self.folder.glob("logins/passwords-*.csv")).open(encoding="utf-8-sig") as table:
            return {row["username"]: row["password"] for row in csv.DictReader(table)}

    @contextmanager
    def started(self, **settings):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GPULAB_")}
        variables = {name: value for name, value in variables.items() if not name.lower().endswith("_proxy")}
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TZ": "UTC"}  # as in the image
        variables |= {"GPULAB_LOGINS": str(self.folder / "logins/hub"), "GPULAB_LESSONS": "1"} | settings
        variables |= {"PYTHONPATH": str(self.folder)}
        command = [sys.executable, "-m", "jupyterhub", "--config", "loopback.py"]
        with (self.folder / "log").open("w") as log:
            self.process = psutil.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield self
        finally:
            # Servers and the proxy run in sessions of their own, and would outlive the hub.
            family = self.process.children(recursive=True) if self.process.poll() is None else []
            for process in [self.process, *family]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    @contextmanager
    def running(self, **settings):
        with self.started(**settings):
            self.wait_for(lambda: "JupyterHub is now running" in self.log)
            yield self

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(1)


class Browser(requests.Session):
    def __init__(self, hub, user):
        super().__init__()
        self.trust_env = False
        self.hub, self.user, self.server = hub, user, f"{hub.url}/user/{quote(user, safe='@')}"

    def request(self, method, url, headers=None, **options):
        """Sends what a page's own script would: the token of the hub or the server that it asks."""
        token = [c.value for c in self.cookies if c.name == "_xsrf" and urlsplit(url).path.startswith(c.path)]
        headers = {"X-XSRFToken": token[0]} if token and not headers else headers
        return super().request(method, url, **options, headers=headers, timeout=PATIENCE)

    def log_in(self, password, typed=None):
        page = f"{self.hub.url}/hub/login?next=/hub/home"
        self.get(page)
        return self.post(page, data={"username": typed or self.user, "password": password}).status_code

    def servers(self):
        return self.get(f"{self.hub.url}/hub/api/user").json()["servers"]

    def spawn(self):
        self.post(f"{self.hub.url}/hub/api/users/{quote(self.user)}/server", json={}).raise_for_status()

    def open_lab(self):
        self.spawn()
        self.hub.wait_for(lambda: self.servers()[""]["ready"])
        page = self.get(self.server)
        assert page.ok and page.url.endswith("/lab/tree/course"), self.hub.log

    def contents(self, path):
        return self.get(f"{self.server}/api/contents/{path}").json()["content"]

    def run(self, cells):
        """What the cells print in a new kernel. An exception in one fails the test."""
        kernel = self.post(f"{self.server}/api/kernels", json={"path": "course"}).json()["id"]
        url = f"{self.server}/api/kernels/{kernel}/channels"
        cookie = self.prepare_request(requests.Request("GET", url)).headers["Cookie"]
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE) as line:
            channels = websocket.create_connection(url.replace("http", "ws", 1), cookie=cookie, socket=line)
            with closing(channels):
                return "".join(text for cell in cells for text in execute(channels, cell))


def execute(channels, code):
    header = {"msg_id": uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    channels.send(json.dumps(request | {"channel": "shell"}))
    while True:
        message = json.loads(channels.recv())
        if message["parent_header"].get("msg_id") == header["msg_id"]:
            assert message["msg_type"] != "error", "\n".join(message["content"]["traceback"])
            if message["content"].get("execution_state") == "idle":
                return
            yield message["content"].get("text", "")


def own_lessons(folder):
    folder.mkdir()
    cell = nbformat.v4.new_code_cell("def f():\n    ### BEGIN SOLUTION\n    return 'the answer'\n    ### END SOLUTION")
    for name in ("20-own.ipynb", "21-next-week.ipynb"):
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), folder / name)
    return folder


SQUARES = """
import gpulab, numpy as np
from numba import cuda

@gpulab.kernel
def square(out):
    out[cuda.grid(1)] = cuda.grid(1) ** 2

out = np.zeros(8, np.int32)
square[2, 4](out)
print("sum of squares", out.sum())
"""
SETTINGS = "import json, os; print(json.dumps(dict(os.environ)))"


def test_a_class_at_work(tmp_path):
    """One test, because xdist would start a hub for each."""
    hub = Hub(tmp_path)
    passwords = hub.enrol(USERS[:2])
    kept = tmp_path / "homes" / USERS[0] / "course/20-own.ipynb"
    kept.parent.mkdir(parents=True)
    kept.write_text("last week's work")
    extra = own_lessons(tmp_path / "solved")
    settings = {"GPULAB_LESSONS": "1, 20", "GPULAB_EXTRA": str(extra), "GPULAB_GPU_IDS": "0"}

    with hub.running(**settings, GPULAB_SEATS_PER_GPU="2"):
        first, second, late = students = [Browser(hub, user) for user in USERS]
        assert first.log_in("") == first.log_in(passwords[second.user]) == 403
        assert late.log_in(passwords[first.user]) == 403

        # A late student and a forgotten password need no restart.
        forgotten = passwords[second.user]
        passwords |= hub.enrol(USERS, reset=[second.user])
        assert second.log_in(forgotten) == 403
        assert first.log_in(passwords[first.user], typed=" Student 1") == 200
        assert second.log_in(passwords[second.user]) == late.log_in(passwords[late.user]) == 200

        def work(student):
            student.open_lab()
            cells = student.contents("course/01-threads-and-blocks.ipynb")["cells"]
            lesson = [cell["source"] for cell in cells if cell["cell_type"] == "code"]
            *printed, variables = student.run([*lesson, SQUARES, SETTINGS]).splitlines()
            return "\n".join(printed), json.loads(variables)

        with ThreadPoolExecutor() as pool:
            outputs, kernels = zip(*pool.map(work, students), strict=True)
        assert all("not solved yet" in output.lower() and "sum of squares 140" in output for output in outputs)
        assert [Path(kernel["HOME"]).name for kernel in kernels] == USERS

        seats = [(kernel.get("GPULAB_BACKEND", ""), kernel.get("CUPY_GPU_MEMORY_LIMIT", "")) for kernel in kernels]
        assert sorted(seats) == [("", "40%"), ("", "40%"), ("sim", "")]

        assert kept.read_text() == "last week's work"
        for folder in (Path(kernels[1]["HOME"], "course"), Path(kernels[1]["GPULAB_EXTRA"])):
            assert sorted(path.stem for path in folder.glob("*.ipynb")) == ["01-threads-and-blocks", "20-own"]
            assert "the answer" not in (folder / "20-own.ipynb").read_text()

        lesson = f"{second.server}/files/course/20-own.ipynb"
        assert second.get(lesson).json()["cells"]
        assert first.get(lesson).status_code == first.get(f"{second.server}/lab").status_code == 403
        script, token = Browser(hub, first.user), {"Authorization": f"token {kernels[0]['JUPYTERHUB_API_TOKEN']}"}
        assert script.get(f"{second.server}/api/kernels", headers=token).status_code == 403
        assert script.get(f"{first.server}/api/kernels", headers=token).status_code == 200
        assert urlsplit(Browser(hub, "nobody").get(lesson).url).path == "/hub/login"


def test_an_idle_server_is_stopped_and_its_seat_goes_to_the_next_student(tmp_path):
    hub = Hub(tmp_path)
    passwords = hub.enrol(["student-1", "student-2"])
    with hub.running(GPULAB_IDLE_MINUTES="0.05", GPULAB_GPU_IDS="3", GPULAB_SEATS_PER_GPU="1"):
        first, second = (Browser(hub, user) for user in passwords)
        assert first.log_in(passwords[first.user]) == second.log_in(passwords[second.user]) == 200
        first.spawn()
        hub.wait_for(lambda: not first.servers())
        assert "student-1 gets a seat on GPU 3" in hub.log and "Culling server student-1" in hub.log
        assert (tmp_path / "homes/student-1/course/01-threads-and-blocks.ipynb").exists()

        second.spawn()
        hub.wait_for(lambda: "student-2 gets" in hub.log)
        assert "student-2 gets a seat on GPU 3" in hub.log


class Campus(BaseHTTPRequestHandler):
    """An OAuth provider at which the server's `account` has already logged in."""

    def do_GET(self):
        query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        if self.path.startswith("/authorize"):
            self.send_response(302)
            self.send_header("Location", f"{query['redirect_uri']}?{urlencode({'code': 1, 'state': query['state']})}")
            self.end_headers()
        else:
            self.answer({"email": self.server.account})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer({"access_token": "token", "token_type": "Bearer"} if form["client_secret"] == ["secret"] else {})

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def campus():
    with ThreadingHTTPServer(("127.0.0.1", 0), Campus) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_oauth_admits_the_roster_and_not_the_rest_of_the_campus(tmp_path, campus):
    hub = Hub(tmp_path)
    passwords = hub.enrol(["l'etudiant1@example.edu"])
    pages = ("authorize", "token", "userdata")
    oauth = {f"{page.upper()}_URL": f"http://127.0.0.1:{campus.server_port}/{page}" for page in pages}
    oauth |= {"CLIENT_ID": "hub", "CLIENT_SECRET": "secret", "CALLBACK_URL": f"{hub.url}/hub/oauth_callback"}
    with hub.running(**{f"GPULAB_OAUTH_{name}": value for name, value in oauth.items()}):
        for campus.account, status in [("L'Etudiant1@example.edu", 200), ("l-etudiant1@example.edu", 403)]:
            browser = Browser(hub, campus.account)
            assert browser.get(f"{hub.url}/hub/oauth_login?next=/hub/home").status_code == status
            assert browser.get(f"{hub.url}/hub/api/user").status_code == status
        browser = Browser(hub, *passwords)
        browser.log_in(passwords[browser.user])
        assert browser.get(f"{hub.url}/hub/api/user").status_code == 403


def test_the_hub_refuses_to_start_without_logins(tmp_path):
    with Hub(tmp_path).started() as hub:
        assert hub.process.wait(PATIENCE) == 1
    assert "The hub cannot start. Nobody could log in. Run `gpulab logins" in hub.log
    assert "Traceback" not in hub.log
