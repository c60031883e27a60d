"""What gpulab adds to a notebook: the magics %%cuda, %%gpu and %%terminal, and the recordings that %%gpu shows."""

from gpusim.host import running_shell

from .ingredients import is_gpu_cell
from .recordings import LIVE_LABEL, NOT_RUN, save


def register() -> None:
    """Add the magics and displays to the running IPython, if there is one."""
    if (shell := running_shell()) is not None:
        from .magics import install

        install(shell)


def load_ipython_extension(shell: object) -> None:
    """IPython calls this when a magic is used before `import gpulab`. That import has registered them by now."""
