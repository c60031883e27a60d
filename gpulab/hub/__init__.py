"""The course on JupyterHub. A cluster's hub has this folder alone, and its configuration imports `_kubernetes`."""

from ._errors import HubError
from ._passwords import issue_logins
from ._roster import read_roster

__all__ = ["HubError", "issue_logins", "read_roster"]
