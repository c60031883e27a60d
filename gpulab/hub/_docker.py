"""One machine: a container and a volume a student. docker/hub/compose.yaml is the other half."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest
from traitlets.config import Config

from . import _settings as settings
from ._errors import HubError
from ._logins import configure_logins
from ._networks import NetworkedSpawner
from ._seats import Seated
from ._servers import HOME, configure_servers


class SeatedDockerSpawner(Seated, NetworkedSpawner):
    async def create_object(self) -> Any:
        cards = [DeviceRequest(driver="nvidia", device_ids=[self.gpu], capabilities=[["gpu"]])] if self.gpu else []
        self.extra_host_config: dict[str, Any] = self.extra_host_config | {"device_requests": cards}
        return await super().create_object()


@settings.short_errors()
def configure(c: Config) -> None:
    handout = Path("handout").resolve()
    cpus = settings.number("GPULAB_CPUS", 2, least=0.1)
    configure_logins(c)
    configure_servers(c, str(handout), settings.words("GPULAB_GPU_IDS"), cpus)
    _configure_containers(c, handout, cpus)
    _configure_culler(c)
    _prepare(handout)


def _configure_containers(c: Config, handout: Path, cpus: float) -> None:
    project = settings.text("COMPOSE_PROJECT_NAME", "gpulab-hub")  # keeps two classes on one machine apart
    memory = int(settings.number("GPULAB_MEMORY_GIB", 4, least=1) * 2**30)
    c.JupyterHub.hub_bind_url = "http://:8081"
    c.JupyterHub.hub_connect_url = "http://hub:8081"
    c.JupyterHub.spawner_class = SeatedDockerSpawner
    c.NetworkedSpawner.open_network = settings.is_yes("GPULAB_OPEN_NETWORK")
    c.DockerSpawner.update(
        image=project,
        pull_policy="never",  # a registry's image of that name would be a stranger's
        name_template=f"{project}_student-{{username}}",
        volumes={f"{project}_home-{{username}}": HOME},
        read_only_volumes={f"{project}_handout": str(handout)},
        remove=True,  # a kept container would keep its old seat, lessons and image
        cpu_limit=cpus,
        mem_limit=memory,
        extra_create_kwargs={"working_dir": HOME},
        extra_host_config={
            "memswap_limit": memory,
            "pids_limit": int(settings.number("GPULAB_PROCESSES", 1024, least=64)),
            "init": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges:true"],
        },
    )


def _configure_culler(c: Config) -> None:
    idle = round(60 * settings.number("GPULAB_IDLE_MINUTES", 60, least=0.05))
    command = [sys.executable, "-m", "jupyterhub_idle_culler", f"--timeout={idle}", f"--cull-every={min(idle, 60)}"]
    scopes = ["list:users", "read:users:activity", "read:servers", "delete:servers"]
    c.JupyterHub.last_activity_interval = min(idle, 60)  # or the culler would judge by stale times
    c.JupyterHub.services = [{"name": "culler", "command": command}]
    c.JupyterHub.load_roles = [{"name": "culler", "services": ["culler"], "scopes": scopes}]


def _prepare(handout: Path) -> None:
    """Students get this copy of GPULAB_EXTRA, which has no solutions and only the chosen lessons."""
    for old in handout.glob("*"):
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    command = [sys.executable, "-m", "gpulab", "start", str(handout), "--no-launch"]
    if subprocess.run(command).returncode:
        raise HubError("The lessons cannot be handed out: check GPULAB_LESSONS and GPULAB_EXTRA.")
