"""Runs a built program against shims for NVIDIA's libraries, which pass each call to the simulator.

channel.c, shims        the libraries that the program loads, generated from NVIDIA's headers
process, symboliser     the running program: its memory, its calls, and their source lines
executables             whether it can be run
modules                 the PTX inside it
state, calls            what the runtime knows, and the table of the calls that it serves
host_view, visibility   what its pointers point to; and the host's use of memory that the card may still be working on
server                  serves the calls until the program ends
crashes, ending         the findings that come from a signal, and from the end
the others              the calls of one chapter of NVIDIA's manual each
"""

from typing import Any

from .calls import Failure, Hook
from .modules import ptx_in


def simulate_program(*arguments: Any, **options: Any) -> int:
    """See server.py. It and what it imports need Linux, and so nothing outside this folder may import them."""
    from . import server

    return server.simulate_program(*arguments, **options)
