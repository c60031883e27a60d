"""The course on JupyterHub. A cluster's hub has this folder alone, and its configuration imports `_kubernetes`."""

from ._accounts import HASHES, dump_hashes, hashed, read_hashes, user_name
from ._errors import HubError

__all__ = ["HASHES", "HubError", "dump_hashes", "hashed", "read_hashes", "user_name"]
