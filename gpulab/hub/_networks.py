"""On one machine, each student's container has a Docker network to itself, which only the hub also joins."""

import asyncio
import socket
from ipaddress import ip_network
from typing import Any

from docker.errors import NotFound
from docker.types import IPAMConfig, IPAMPool
from docker.utils import version_gte
from dockerspawner import DockerSpawner
from traitlets import Bool, default

from ._errors import HubError

# Docker's own pools hold about 30 networks. This range is reserved for tests of equipment, so no campus routes it.
_ADDRESSES = ip_network("198.19.0.0/16")
_BRIDGE = "com.docker.network.bridge"
_choosing = asyncio.Lock()


class NetworkedSpawner(DockerSpawner):
    """An instructor who sets `network_name` gets that network as it is."""

    open_network = Bool(False).tag(config=True)

    @default("network_name")
    def _own_network(self) -> str:
        return self.object_name

    async def create_object(self) -> Any:
        if self.network_name == self._own_network():
            await self._remove_network()  # a crash may have left one, with other settings
            await self._create_network()
        return await super().create_object()

    async def run_post_stop_hook(self) -> None:
        """Unlike `stop`, this also runs for a container that ended by itself."""
        if hook := super().run_post_stop_hook():
            await hook
        await self._remove_network()

    async def _create_network(self) -> None:
        # `internal` alone leaves the host an address on the network. Docker 28 brought `isolated`.
        isolated = {f"{_BRIDGE}.gateway_mode_ipv4": "isolated"}
        if not version_gte(self.client.api_version, "1.48"):
            isolated = {f"{_BRIDGE}.inhibit_ipv4": "true"}
        no_ipv6 = {"com.docker.network.enable_ipv6": "false"}  # the host would have a link-local address
        closed = {} if self.open_network else {"internal": True, "options": isolated | no_ipv6}
        async with _choosing:
            addresses = IPAMConfig(pool_configs=[IPAMPool(subnet=await self._free_subnet())])
            await self.docker("create_network", self.network_name, driver="bridge", ipam=addresses, **closed)
        # The hub's host name is its container's id.
        await self.docker("connect_container_to_network", socket.gethostname(), self.network_name, aliases=["hub"])

    async def _free_subnet(self) -> str:
        pools = (pool for network in await self.docker("networks") for pool in network["IPAM"]["Config"] or [])
        taken = [ip_network(pool["Subnet"], strict=False) for pool in pools if pool.get("Subnet")]
        for subnet in _ADDRESSES.subnets(new_prefix=29):
            if not any(map(subnet.overlaps, taken)):
                return str(subnet)
        raise HubError(f"Students' networks need addresses in {_ADDRESSES}, and other Docker networks hold them all.")

    async def _remove_network(self) -> None:
        try:
            network = await self.docker("inspect_network", self._own_network())
        except NotFound:
            return
        for container in network["Containers"]:
            await self.docker("disconnect_container_from_network", container, network["Id"], force=True)
        await self.docker("remove_network", network["Id"])
