"""The cell magics %%cuda, %%gpu and %%terminal. Internal to gpulab."""

import sys


def register() -> None:
    """Add the magics to the running IPython, if there is one."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        from .magics import CourseMagics

        shell.register_magics(CourseMagics)
