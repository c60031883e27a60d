"""Seats, settings, and what the hub asks of Docker and of Kubernetes."""

import asyncio
import copy
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from ipaddress import ip_network
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from docker.errors import NotFound
from jupyterhub.objects import Hub
from jupyterhub.proxy import ConfigurableHTTPProxy
from jupyterhub.spawner import Spawner
from tornado.web import Application
from traitlets.config import Config

from gpulab.hub import _docker, _networks, dump_hashes, hashed
from gpulab.hub._gate import GatedProxy
from gpulab.hub._seats import emptiest

ROOT = Path(__file__).parents[3]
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


NETWORKS = {}  # those of the pretended engine, by name


@pytest.fixture(autouse=True)
def fresh_engine(monkeypatch):
    NETWORKS.clear()
    monkeypatch.setattr(_networks, "_choosing", asyncio.Lock())  # a lock serves one event loop
    monkeypatch.setattr(Engineless, "_client", None)  # the class keeps its client, and so its version


class Engineless(_docker.SeatedDockerSpawner):
    """Keeps the request to create a container, as Docker's own client words it, and sends nothing."""

    active = True

    async def docker(self, method, *arguments, name=None, **options):
        await asyncio.sleep(0)  # other spawners run meanwhile
        networks = NETWORKS
        match method, arguments:
            case "create_container", _:
                self.request = self.client.create_container_config(**options) | {"name": name}
            case "networks", _:
                return list(networks.values())
            case "create_network", [network]:
                assert network not in networks
                networks[network] = {"Id": network, "IPAM": options["ipam"], "Containers": {}} | options
            case "inspect_network", [network]:
                if network not in networks:
                    raise NotFound(network)
                return networks[network] | {"Containers": dict(networks[network]["Containers"])}
            case "connect_container_to_network", [container, network]:
                networks[network]["Containers"][container] = options["aliases"]
            case "disconnect_container_from_network", [container, network]:
                del networks[network]["Containers"][container]
            case "remove_network", [network]:
                assert not networks.pop(network)["Containers"]
        return {"Id": "container"}

    async def get_object(self):
        return None

    async def get_ip_and_port(self):
        return "127.0.0.1", 8888


def spawner(config, users, name, api="1.48"):
    users[name] = user = SimpleNamespace(name=name, url=f"/user/{name}/", settings={"users": users})
    user.spawners = {"": Engineless(config=config, user=user, hub=Hub(), client_kwargs={"version": api})}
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
    assert host.get("PortBindings") is None

    assert [request["DeviceIDs"] for request in host["DeviceRequests"]] == [["1"]]
    assert "CUPY_GPU_MEMORY_LIMIT=80%" in seated["Env"] and "GPULAB_BACKEND=sim" not in seated["Env"]
    assert standing["HostConfig"]["DeviceRequests"] == []
    assert {"GPULAB_BACKEND=sim", "NVIDIA_VISIBLE_DEVICES=void"} <= set(standing["Env"])


@pytest.mark.parametrize(("api", "isolation"), [("1.48", "gateway_mode_ipv4=isolated"), ("1.44", "inhibit_ipv4=true")])
def test_a_container_shares_its_network_with_the_hub_alone(configured, api, isolation):
    NETWORKS["host"] = {"IPAM": {"Config": None}}
    NETWORKS["another"] = {"IPAM": {"Config": [{"Subnet": "198.19.0.0/24"}, {"Subnet": "fd00::/64"}]}}
    config, users = configured(), {}
    servers = [spawner(config, users, f"s{number}", api) for number in range(40)]  # more than Docker's pools hold

    async def start_together():
        await asyncio.gather(*(server.start() for server in servers))

    asyncio.run(start_together())
    networks = [NETWORKS[server.request["HostConfig"]["NetworkMode"]] for server in servers]
    subnets = {ip_network(network["IPAM"]["Config"][0]["Subnet"]) for network in networks}
    assert len(subnets) == 40 and not any(subnet.overlaps(ip_network("198.19.0.0/24")) for subnet in subnets)
    for network in networks:
        options = {f"{name}={value}" for name, value in network["options"].items()}
        assert options == {f"com.docker.network.bridge.{isolation}", "com.docker.network.enable_ipv6=false"}
        assert network["internal"] and network["Containers"] == {socket.gethostname(): ["hub"]}
    assert config.JupyterHub.hub_connect_url == "http://hub:8081"
    assert COMPOSE["services"]["hub"]["sysctls"] == {"net.ipv4.ip_forward": 0}


def test_a_network_is_open_only_when_asked_and_ends_with_its_server(configured):
    name = started(configured(GPULAB_OPEN_NETWORK="yes"), {}, "s1").network_name
    assert not {"internal", "options"} & NETWORKS[name].keys()
    server = started(configured(GPULAB_OPEN_NETWORK="no"), {}, "s1")  # after a crash, which left the open one
    assert NETWORKS[name]["internal"]
    asyncio.run(server.run_post_stop_hook())
    assert not NETWORKS


def test_an_instructors_own_network_is_used_as_it_is(configured):
    (config := configured()).DockerSpawner.network_name = "laboratory"
    assert started(config, {}, "s1").request["HostConfig"]["NetworkMode"] == "laboratory"
    assert not NETWORKS


@pytest.fixture
def cluster(configured, monkeypatch, tmp_path):
    """Configures a cluster's hub. Two of its modules exist only in the chart's image."""
    tools = {"image": {"name": "tools", "tag": "1"}, "resources": {}}
    monkeypatch.setitem(sys.modules, "z2jh", SimpleNamespace(get_config={"singleuser.networkTools": tools}.get))
    monkeypatch.setitem(sys.modules, "kubespawner", SimpleNamespace(KubeSpawner=Spawner))
    monkeypatch.setattr(Spawner, "__init_subclass__", classmethod(lambda cls: None))  # it demands start and stop
    monkeypatch.setenv("GPULAB_LOGINS", str(tmp_path))

    def configure():
        config = Config({"KubeSpawner": {"init_containers": [{"name": "the chart's"}]}})
        runpy.run_module("gpulab.hub._kubernetes")["configure"](config)
        return config

    return configure


def test_a_cluster_has_the_gate_and_the_logouts_of_one_server(cluster, configured):
    def guards(config):
        return config.JupyterHub.proxy_class, config.JupyterHub.authenticator_class, config.Authenticator

    assert guards(cluster()) == guards(configured())


def test_a_route_that_goes_round_the_gate_is_replaced(monkeypatch):
    """A cluster's proxy and servers outlast an upgrade of its hub."""
    routes = {"/user/s1/": {"target": "http://pod", "data": {"user": "s1"}}}

    async def get_all_routes(self):
        return copy.deepcopy(routes)

    async def add_route(self, routespec, target, data):
        routes[routespec] = {"target": target, "data": data}

    monkeypatch.setattr(ConfigurableHTTPProxy, "get_all_routes", get_all_routes)
    monkeypatch.setattr(ConfigurableHTTPProxy, "add_route", add_route)
    hub = SimpleNamespace(host="http://hub", base_url="/hub/", routespec="/")
    proxy = GatedProxy(hub=hub, app=SimpleNamespace(hub=hub, base_url="/", tornado_application=Application()))
    server = SimpleNamespace(
        ready=True, pending=None, proxy_spec="/user/s1/", server=SimpleNamespace(host="http://pod")
    )
    asyncio.run(proxy.check_routes({1: SimpleNamespace(name="s1", spawners={"": server})}, {}))
    assert routes["/user/s1/"]["target"] == "http://hub"
    assert asyncio.run(proxy.get_all_routes())["/user/s1/"]["target"] == "http://pod"  # so it is not replaced again


def test_a_pod_may_connect_only_to_the_hub_and_dns(cluster, monkeypatch):
    policy = yaml.safe_load((ROOT / "docker/hub/values.yaml").read_text())["singleuser"]["networkPolicy"]
    closed = dict.fromkeys(["privateIPs", "nonPrivateIPs", "dnsPortsPrivateIPs"], False)
    assert policy == {"enabled": True, "egressAllowRules": closed}

    charts, firewall = cluster().KubeSpawner.init_containers
    *shell, script = firewall["command"]
    assert firewall["image"] == "tools:1" and script.format() == script  # KubeSpawner fills in braces
    echoes = 'iptables() { echo "$@"; }; ip6tables() { :; }'
    rules = subprocess.check_output([*shell, echoes + script], text=True).replace("-A OUTPUT ", "").splitlines()
    accepted = ["-o lo", "-p tcp ! --syn", "-p tcp --dport 8081", "-p tcp --dport 53", "-p udp --dport 53"]
    assert rules == [*(f"{rule} -j ACCEPT" for rule in accepted), "-j REJECT"]

    monkeypatch.setenv("GPULAB_OPEN_NETWORK", "yes")
    assert cluster().KubeSpawner.init_containers == [charts]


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
