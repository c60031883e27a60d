"""The hub's own error, since a cluster's hub has no other part of gpulab."""


class HubError(RuntimeError):
    """A setting, a roster or a file of logins is at fault. The message says what to do."""
