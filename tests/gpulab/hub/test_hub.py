"""A real hub on loopback, from the shipped configuration. Processes stand in for containers."""

import csv
import html
import json
import os
import re
import socket
import sqlite3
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
from platformdirs import user_cache_dir

from gpuclass.subcommands import logins

SHIPPED = Path(__file__).parents[3] / "docker/hub/jupyterhub_config.py"
LOOPBACK = """
from jupyterhub.spawner import SimpleLocalProcessSpawner
from gpulab.hub._seats import Seated

class Processes(Seated, SimpleLocalProcessSpawner):
    pass

load_subconfig("{shipped.name}", "{shipped.parent}")
c.JupyterHub.spawner_class = Processes
c.Processes.home_dir_template = "{folder}/homes/{{username}}"
# A student can make their server send any page. Here it sends those in pages/ to anyone.
c.Processes.args = ["--allow-root", "--ServerApp.extra_static_paths={folder}/pages"]
c.Spawner.environment["XDG_CACHE_HOME"] = "{cache}"  # or each new home would list the fonts and compile afresh
c.JupyterHub.tornado_settings.update(dict(slow_spawn_timeout=0))  # a test that needs the server waits for it
c.JupyterHub.bind_url = "http://127.0.0.1:{0}"
c.JupyterHub.hub_bind_url = c.JupyterHub.hub_connect_url = "http://127.0.0.1:{1}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{2}"
c.ConfigurableHTTPProxy.command = ["configurable-http-proxy", "--proxy-timeout=600000"]  # for a busy machine
"""
USERS = ["student-1", "学生-2", "l'étudiant.3"]  # no address: PyPI's proxy, unlike the image's, garbles an @
ADMIN = "instructor"
PATIENCE = 600  # seconds; only a hang comes near it


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Hub:
    def __init__(self, folder):
        self.folder, ports = folder, free_ports(3)
        self.url = f"http://127.0.0.1:{ports[0]}"
        self.gate_port = ports[1]  # PyPI's proxy, unlike the image's, hides that a WebSocket has been closed
        settings = LOOPBACK.format(*ports, shipped=SHIPPED, folder=folder, cache=user_cache_dir())
        (folder / "loopback.py").write_text(settings)

    def status(self, token, url):
        """What a script that has only a token gets."""
        return Browser(self, "").get(url, headers={"Authorization": f"token {token}"}).status_code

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
            (self.folder / "jupyterhub-proxy.pid").unlink(missing_ok=True)  # or the next hub would wait for that proxy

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
            time.sleep(0.2)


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

    def is_logged_in(self):
        return self.get(f"{self.hub.url}/hub/api/user").ok

    def new_token(self):
        return self.post(f"{self.hub.url}/hub/api/users/{quote(self.user)}/tokens", json={}).json()["token"]

    @contextmanager
    def kernel(self, port=None):
        """The WebSocket of a new kernel."""
        kernel = self.post(f"{self.server}/api/kernels", json={"path": "course"}).json()["id"]
        url = f"{self.server}/api/kernels/{kernel}/channels"
        cookie = self.prepare_request(requests.Request("GET", url)).headers["Cookie"]
        with socket.create_connection(("127.0.0.1", port or urlsplit(url).port), PATIENCE) as line:
            channels = websocket.create_connection(url.replace("http", "ws", 1), cookie=cookie, socket=line)
            with closing(channels):
                yield channels

    def run(self, cells):
        """What the cells print in a new kernel. An exception in one fails the test."""
        with self.kernel() as channels:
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


def test_a_class_at_work(tmp_path, request):
    """One test, because xdist would start a hub for each."""
    hub = Hub(tmp_path)
    passwords = hub.enrol([*USERS[:2], ADMIN])
    kept = tmp_path / "homes" / USERS[0] / "course/20-own.ipynb"
    kept.parent.mkdir(parents=True)
    kept.write_text("last week's work")
    extra = own_lessons(tmp_path / "solved")
    settings = {"GPULAB_LESSONS": "1, 20", "GPULAB_EXTRA": str(extra), "GPULAB_GPU_IDS": "0"}

    with hub.running(**settings, GPULAB_SEATS_PER_GPU="2", GPULAB_ADMINS=ADMIN):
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
        token = kernels[0]["JUPYTERHUB_API_TOKEN"]
        assert [hub.status(token, f"{student.server}/api/kernels") for student in (first, second)] == [200, 403]
        assert urlsplit(Browser(hub, "nobody").get(lesson).url).path == "/hub/login"

        (admin := Browser(hub, ADMIN)).log_in(passwords[ADMIN])
        (tmp_path / "pages").mkdir()
        (tmp_path / "pages/trap.html").write_text(TRAP)
        check_that_a_page_reaches_its_owner_alone(hub, first, second, admin, passwords)
        check_that_a_reset_and_a_removal_log_out(hub, second, late, admin)
        assert first.contents("course")  # nobody else is disturbed
        check_that_a_page_cannot_act_as_an_admin(hub, first, passwords, request.getfixturevalue("page"))
        check_that_a_reset_cuts_an_admin_off(hub, first, admin)


TRAP = """<title>trap</title><script>
const home = open("/hub/home");
home.onload = async () => {
    const request = {method: "PATCH", headers: {"X-XSRFToken": home.jhdata.xsrf_token}, body: '{"admin": true}'};
    document.title = "answered " + (await fetch("/hub/api/users/student-1", request)).status;
};
</script>"""


def check_that_a_page_reaches_its_owner_alone(hub, owner, classmate, admin, passwords):
    trap, nobody = f"{owner.server}/static/trap.html", Browser(hub, "nobody")
    assert (page := owner.get(trap)).text == TRAP and "Cookie" in page.headers["Vary"]
    refusal = owner.get(trap, headers={"Service-Worker": "script"})
    assert refusal.status_code == 403 and refusal.text.startswith("A service worker")  # and not one of the hub's pages

    links = [trap, f"{trap}?token={owner.new_token()}", trap.replace("/user/", "/hub/user/")]
    links += [trap.replace("student-1", "student%2D1"), trap.replace("/user/", "/user%2F")]
    links += [f"{classmate.server}/..%2Fstudent-1/static/trap.html", f"{hub.url}/hub/spawn/{owner.user}?next={trap}"]
    links += [f"{hub.url}/hub/{page}?next={trap}" for page in ("login", f"enter/{ADMIN}", "visit")]
    for browser in (admin, classmate, nobody):
        assert [link for link in links if TRAP in browser.get(link).text] == []
        assert browser.post(trap).status_code == 403

    # Another site of the same domain can add cookies to the admin's own.
    planted = "; ".join(f"{cookie.name}={cookie.value}" for cookie in (*admin.cookies, *owner.cookies))
    for link in (trap, f"{hub.url}/hub/enter/{owner.user}"):
        assert admin.get(link, headers={"Cookie": planted}, allow_redirects=False).status_code == 403

    # On a shared computer, the student logs out, or the admin logs in over them.
    shared = Browser(hub, owner.user)
    for leave in (lambda: shared.get(f"{hub.url}/hub/logout"), lambda: shared.log_in(passwords[ADMIN], typed=ADMIN)):
        shared.log_in(passwords[owner.user])
        assert shared.get(trap).text == TRAP
        leave()
        assert TRAP not in shared.get(trap).text


def check_that_a_page_cannot_act_as_an_admin(hub, student, passwords, page):
    page.goto(trap := f"{student.server}/static/trap.html")  # the student sent this link
    page.fill("#username_input", ADMIN)
    page.fill("#password_input", passwords[ADMIN])
    page.click("#login_submit")
    link = page.locator("#visit").evaluate("link => link.href")
    assert page.goto(link).status == 403  # in the window where the admin is logged in

    private = page.context.browser.new_page()
    private.set_default_timeout(PATIENCE * 1000)
    private.goto(link)
    assert private.url == trap
    private.wait_for_function("document.title.startsWith('answered')")
    assert private.title() == "answered 403"
    assert not student.get(f"{hub.url}/hub/api/user").json()["admin"]

    private.goto(f"{student.server}/lab/tree/course/01-threads-and-blocks.ipynb")
    private.get_by_text("| Idle").wait_for()  # so the kernel's WebSocket works too
    private.goto(f"{hub.url}/hub/login")
    private.fill("#username_input", ADMIN)
    private.fill("#password_input", passwords[ADMIN])
    private.click("#login_submit")
    private.get_by_text("log in from another window").wait_for()


def is_cut_off(channels):
    try:
        list(execute(channels, "pass"))
    except (json.JSONDecodeError, websocket.WebSocketException, ConnectionError):  # a closing frame is no JSON
        return True
    return False


def check_that_a_reset_and_a_removal_log_out(hub, reset, removed, admin):
    """Whoever had the password has cookies, a token of their own, the server's OAuth token, and a kernel."""
    students = (reset, removed)
    tokens = [student.new_token() for student in students]
    tokens += [re.search(r'"token": "(\w+)"', student.get(f"{student.server}/lab").text)[1] for student in students]
    assert [hub.status(token, f"{hub.url}/hub/api/user") for token in tokens] == [200] * 4
    with reset.kernel(hub.gate_port) as first, removed.kernel(hub.gate_port) as second:
        assert not is_cut_off(first) and not is_cut_off(second)
        password = hub.enrol([USERS[0], reset.user, ADMIN], reset=[reset.user], prune=True)[reset.user]
        assert (again := Browser(hub, reset.user)).log_in(password) == 200
        assert is_cut_off(first) and is_cut_off(second)
    assert [hub.status(token, f"{hub.url}/hub/api/user") for token in tokens] == [403] * 4
    for student in students:
        assert not student.is_logged_in()
        assert urlsplit(student.get(f"{student.server}/lab").url).path == "/hub/login"

    users = f"{hub.url}/hub/api/users"
    hub.wait_for(lambda: [user["name"] for user in admin.get(users).json() if user["servers"]] == USERS[:1])
    assert again.is_logged_in()
    assert all((hub.folder / "homes" / student.user / "course/20-own.ipynb").exists() for student in students)


def check_that_a_reset_cuts_an_admin_off(hub, student, admin):
    """The student's server goes on running, so it is the hub that must close the admin's WebSocket."""
    visitor = Browser(hub, student.user)
    visitor.get(
        hub.url + html.unescape(re.search(r'id="visit" href="(.*?)"', admin.get(f"{student.server}/api").text)[1])
    )
    with visitor.kernel(hub.gate_port) as channels:
        assert not is_cut_off(channels)
        hub.enrol([student.user, ADMIN], reset=[ADMIN])
        hub.wait_for(lambda: not admin.is_logged_in())
        assert is_cut_off(channels)
    assert visitor.get(f"{student.server}/api/kernels").status_code == 403
    assert student.contents("course")


def test_changes_made_while_the_hub_was_down_log_out_only_those_users(tmp_path):
    hub = Hub(tmp_path)
    passwords = hub.enrol(["kept", "reset", "removed"])
    browsers = [Browser(hub, user) for user in passwords]
    with hub.running():
        assert all(browser.log_in(passwords[browser.user]) == 200 for browser in browsers)
        tokens = [browser.new_token() for browser in browsers]

    def still_in():
        by_token = [hub.status(token, f"{hub.url}/hub/api/user") == 200 for token in tokens]
        assert [browser.is_logged_in() for browser in browsers] == by_token
        return by_token

    with closing(sqlite3.connect(tmp_path / "jupyterhub.sqlite")) as database:
        database.execute("DROP TABLE gpulab_salts")  # release 0.1.0 had none
    hub.enrol(["kept", "reset"], prune=True)
    with hub.running():
        assert still_in() == [True, True, False]

    hub.enrol(["kept", "reset"], reset=["reset"])
    with hub.running():
        (tmp_path / "logins/hub/hashes.json").write_text("{")
        hub.wait_for(lambda: "Nobody is logged out" in hub.log)
        assert still_in() == [True, False, False]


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
        assert not browser.is_logged_in()

        campus.account = browser.user
        for roster, options in [([campus.account], {"reset": [campus.account]}), (["another"], {"prune": True})]:
            (browser := Browser(hub, campus.account)).get(f"{hub.url}/hub/oauth_login?next=/hub/home")
            assert browser.is_logged_in() and "gpulab-pass" in browser.cookies
            hub.enrol(roster, **options)
            hub.wait_for(lambda browser=browser: not browser.is_logged_in())


def test_the_hub_refuses_to_start_without_logins(tmp_path):
    with Hub(tmp_path).started() as hub:
        assert hub.process.wait(PATIENCE) == 1
    assert "The hub cannot start. Nobody could log in. Run `gpulab logins" in hub.log
    assert "Traceback" not in hub.log
