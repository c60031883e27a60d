"""Which line of the user's Python has asked for some work."""

import contextlib
import functools
import os
import sys
from functools import cache
from importlib.util import find_spec
from linecache import getline
from typing import Any

from ..device import Place
from ..findings import Site
from ..host import is_our_file

LIBRARIES = ("cupy", "cupyx", "cupy_backends", "numba", "numba_cuda", "numpy", "wrapt")
PLUMBING = {contextlib.__file__, functools.__file__, "<frozen runpy>"}


@cache
def library_of(file: str) -> str:
    """By the packages' real folders, since a user's may have the same names, and may be reached by a link."""
    if file.endswith((".pyx", ".pxd", ".pxi")):  # Cython names its sources by a relative path
        return file.replace("\\", "/").partition("/")[0]
    return next((name for name in LIBRARIES if os.path.realpath(file).startswith(_folders(name))), "")


@cache
def _folders(package: str) -> tuple[str, ...]:
    spec = find_spec(package)
    return tuple(os.path.realpath(folder) + os.sep for folder in (spec and spec.submodule_search_locations) or ())


@cache
def is_the_users(file: str) -> bool:
    return not (file in PLUMBING or is_our_file(file) or library_of(file))


def users_line() -> Place:
    frame: Any = sys._getframe()
    while frame.f_back and not is_the_users(frame.f_code.co_filename):
        frame = frame.f_back
    name, line = frame.f_code.co_filename, frame.f_lineno
    return lambda: Site(line, getline(name, line).rstrip(), name)
