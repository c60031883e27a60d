"""Seats, settings, and what the hub asks of Docker."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from jupyterhub.objects import Hub
from traitlets.config import Config

from gpulab.hub import _docker
from gpulab.hub._accounts import dump_hashes, hashed
from gpulab.hub._seats import emptiest

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker/hub/compose.yaml").read_text())


@pytest.mark.parametrize(
    ("gpus", "taken", "gpu"),
    [([], [], None), ("01", [None], "0"), ("01", "0", "1"), ("01", "101", "0"), ("01", "0101", None), ("1", "00", "1")],
)
def test_a_student_goes_to_the_emptiest_gpu_with_a_free_seat(gpus, taken, gpu):
    assert emptiest(list(gpus), 2, list(taken)) == gpu


@pytest.fixture
def configured(tmp_path, monkeypatch):
    def configure(hand_out=False, **settings):
        for name, value in ({"GPULAB_LOGINS": str(tmp_path)} | settings).items():
            monkeypatch.setenv(name, value)
        if not hand_out:  # it takes seconds
            monkeypatch.setattr(_docker, "_prepare", lambda handout: None)
        _docker.configure(config := Config())
        return config

    for name in [name for name in os.environ if name.startswith(("GPULAB_", "COMPOSE_", "DOCKER_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hashes.json").write_text(dump_hashes({"student-1": hashed("password")}))
    return configure


class Engineless(_docker.SeatedDockerSpawner):
    """Keeps the request to create a container, as Docker's own client words it, and sends nothing."""

    active = True

    async def docker(self, method, *arguments, name=None, **options):
        if method == "create_container":
            self.request = self.client.create_container_config(**options) | {"name": name}
        return {"Id": "container"}

    async def get_object(self):
        return None

    async def get_ip_and_port(self):
        return "127.0.0.1", 8888


def spawner(config, users, name):
    users[name] = user = SimpleNamespace(name=name, url=f"/user/{name}/", settings={"users": users})
    user.spawners = {"": Engineless(config=config, user=user, hub=Hub(), client_kwargs={"version": "1.44"})}
    return user.spawners[""]


def started(config, users, name):
    asyncio.run((server := spawner(config, users, name)).start())
    return server


def test_containers_have_limits_a_volume_and_at_most_one_gpu(configured, tmp_path):
    config, users = configured(GPULAB_GPU_IDS="1", GPULAB_SEATS_PER_GPU="1", GPULAB_CPUS="1.5"), {}
    seated, standing = (started(config, users, name).request for name in ("s1", "s2"))
    host, project = seated["HostConfig"], COMPOSE["name"]
    assert (host["CpuQuota"] / host["CpuPeriod"], host["PidsLimit"], host["CapDrop"]) == (1.5, 1024, ["ALL"])
    assert host["Memory"] == host["MemorySwap"] == 4 * 2**30
    assert sorted(host["Binds"]) == [f"{project}_handout:{tmp_path}/handout:ro", f"{project}_home-s1:/home/learner:rw"]
    assert (host["NetworkMode"], host.get("PortBindings")) == (f"{project}_default", None)

    assert [request["DeviceIDs"] for request in host["DeviceRequests"]] == [["1"]]
    assert "CUPY_GPU_MEMORY_LIMIT=80%" in seated["Env"] and "GPULAB_BACKEND=sim" not in seated["Env"]
    assert standing["HostConfig"]["DeviceRequests"] == []
    assert {"GPULAB_BACKEND=sim", "NVIDIA_VISIBLE_DEVICES=void"} <= set(standing["Env"])


def test_a_seat_outlasts_the_hub_but_not_its_server(configured):
    config, users = configured(GPULAB_GPU_IDS="0", GPULAB_SEATS_PER_GPU="1"), {}
    saved = started(config, {}, "s1").get_state()
    (survivor := spawner(config, users, "s1")).load_state(saved)
    assert started(config, users, "s2").gpu is None
    survivor.active = False
    assert started(config, users, "s3").gpu == "0"


def test_each_user_has_names_of_their_own_that_docker_accepts(configured):
    names = ["s-1", "s.1", "s_1", "s-2d1", "s+1@example.edu", "étudiant", "etudiant", "学" * 21 + "1"]
    config = configured()
    requests = [started(config, {}, name).request for name in names]
    homes = [bind for request in requests for bind in request["HostConfig"]["Binds"] if "/home/learner" in bind]
    found = {request["name"] for request in requests} | {home.split(":")[0] for home in homes}
    assert len(found) == 2 * len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_.-]{1,254}", name) for name in found)


def test_the_documented_loop_collects_work_under_each_users_own_name(configured, tmp_path):
    names, config = ["ben.oneil", "s-1", "s1@example.edu", "étudiant"], configured()
    binds = [bind for name in names for bind in started(config, {}, name).request["HostConfig"]["Binds"]]
    volumes = " ".join(bind.split(":")[0] for bind in binds if "/home/learner" in bind)
    loop = re.search(r"(?s)mkdir submissions.*?done\n", (ROOT / "docs/hub.md").read_text())[0]
    subprocess.run(["bash", "-e", "-c", f"docker() {{ echo {volumes}; }}\n{loop}"], cwd=tmp_path, check=True)
    assert sorted(path.stem for path in (tmp_path / "submissions").iterdir()) == sorted(names)


PARTS = ("CLIENT_ID", "CLIENT_SECRET", "AUTHORIZE_URL", "TOKEN_URL", "USERDATA_URL", "CALLBACK_URL")
OAUTH = {f"GPULAB_OAUTH_{part}": "set" for part in PARTS}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"GPULAB_LOGINS": ""}, "Nobody could log in"),
        (OAUTH | {"GPULAB_OAUTH_TOKEN_URL": ""}, "OAuth also needs GPULAB_OAUTH_TOKEN_URL[.]"),
        (OAUTH | {"GPULAB_LOGINS": "", "GPULAB_OAUTH_EVERYONE": "no"}, "who is in the class"),
        ({"GPULAB_MEMORY_GIB": "4G"}, "GPULAB_MEMORY_GIB is '4G'"),
        ({"GPULAB_SEATS_PER_GPU": "0"}, "GPULAB_SEATS_PER_GPU is '0'"),
        ({"GPULAB_LESSONS": "99", "hand_out": True}, "check GPULAB_LESSONS"),
    ],
)
def test_a_bad_setting_stops_the_hub(configured, settings, message):
    with pytest.raises(SystemExit, match=message):
        configured(**settings)


def test_oauth_admits_everyone_only_when_asked(configured):
    assert configured(**OAUTH).CampusAuthenticator.allow_all is False
    assert configured(**OAUTH, GPULAB_LOGINS="", GPULAB_OAUTH_EVERYONE="yes").CampusAuthenticator.allow_all is True


def test_every_setting_reaches_the_hub_and_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "gpulab/hub").glob("*.py"))
    settings = set(re.findall(r'"(GPULAB_\w+)"', source)) - {"GPULAB_BACKEND"}
    assert settings - COMPOSE["services"]["hub"]["environment"].keys() == {"GPULAB_GPU_COUNT"}  # a cluster's
    assert settings <= set(re.findall(r"GPULAB_\w+", (ROOT / "docs/hub.md").read_text()))


def test_a_clusters_hub_needs_no_other_part_of_gpulab(tmp_path):
    shutil.copytree(ROOT / "gpulab/hub", tmp_path / "alone/hub")
    imports = "import alone.hub._logins, alone.hub._seats, alone.hub._servers, sys; assert 'gpulab' not in sys.modules"
    subprocess.run([sys.executable, "-c", imports], cwd=tmp_path, check=True)
