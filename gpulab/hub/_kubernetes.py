"""A cluster: what the Zero to JupyterHub chart does not do itself. docker/hub/values.yaml is the other half."""

from typing import Any

from kubespawner import KubeSpawner
from traitlets.config import Config
from z2jh import get_config

from . import _settings as settings
from ._logins import configure_logins
from ._seats import Seated
from ._servers import HOME, configure_servers

# The chart's network policy is not enough: it never covers a pod's own node, and some clusters ignore it.
# These rules name ports and leave addresses to the policy, because some clusters rewrite an address before this.
_FIREWALL = """
for tables in iptables ip6tables; do
    if [ $tables = ip6tables ]; then
        [ -e /proc/net/if_inet6 ] || break
        ip6tables -A OUTPUT -p ipv6-icmp --icmpv6-type neighbour-solicitation -j ACCEPT
        ip6tables -A OUTPUT -p ipv6-icmp --icmpv6-type neighbour-advertisement -j ACCEPT
    fi
    $tables -A OUTPUT -o lo -j ACCEPT
    $tables -A OUTPUT -p tcp ! --syn -j ACCEPT  # answers, but no new connections
    $tables -A OUTPUT -p tcp --dport 8081 -j ACCEPT  # the hub
    $tables -A OUTPUT -p tcp --dport 53 -j ACCEPT
    $tables -A OUTPUT -p udp --dport 53 -j ACCEPT
    $tables -A OUTPUT -j REJECT
done
"""


class SeatedKubeSpawner(Seated, KubeSpawner):
    async def get_pod_manifest(self) -> Any:
        """Kubernetes picks the card. The hub only counts seats, so that no pod waits for one."""
        pod = await super().get_pod_manifest()
        if self.gpu:
            resources = pod.spec.containers[0].resources
            resources.limits = (resources.limits or {}) | {"nvidia.com/gpu": "1"}
        return pod


@settings.short_errors()
def configure(c: Config) -> None:
    gpus = [str(index) for index in range(int(settings.number("GPULAB_GPU_COUNT", 0, least=0)))]
    configure_logins(c)
    configure_servers(c, "/etc/gpulab/handout", gpus, c.KubeSpawner.get("cpu_limit", 2))
    c.JupyterHub.spawner_class = SeatedKubeSpawner
    # The chart's own entry for KubeSpawner would hide the one for Spawner.
    c.KubeSpawner.environment = c.Spawner.environment | c.KubeSpawner.get("environment", {})
    c.KubeSpawner.working_dir = HOME
    c.KubeSpawner.delete_pvc = False  # deleting a user ends their sessions, and should not delete their work
    if not settings.is_yes("GPULAB_OPEN_NETWORK"):
        c.KubeSpawner.init_containers.append(_firewall())


def _firewall() -> dict[str, Any]:
    """It runs before the server, with the image and the rights that the chart uses to block a cloud's metadata."""
    tools = get_config("singleuser.networkTools")
    return {
        "name": "close-network",
        "image": f"{tools['image']['name']}:{tools['image']['tag']}",
        "command": ["sh", "-e", "-c", _FIREWALL],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "resources": tools["resources"],
    }
