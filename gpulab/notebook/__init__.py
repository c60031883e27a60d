"""The cell magics %%cuda, %%gpu and %%terminal. Internal to gpulab."""

from .._surroundings import running_shell


def register() -> None:
    """Add the magics to the running IPython, if there is one."""
    shell = running_shell()
    if shell is not None:
        from .magics import CourseMagics

        shell.register_magics(CourseMagics)
