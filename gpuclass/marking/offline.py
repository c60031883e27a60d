"""Takes a process off the network, with a seccomp filter. See `man 2 seccomp`.

Landlock's own rules for TCP need Linux 6.7, and even then let a socket of Multipath TCP through to any port.
"""

import ctypes
import errno
import platform
import socket
import struct

from .landlock import call

# The number by which seccomp knows each processor, and that of its socket(). NVIDIA has compilers for no others.
PROCESSORS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
IO_URING_SETUP, X32_CALLS = 425, 0x40000000  # two more ways to make a socket
SET_SECCOMP, FILTER = 22, 2
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
CALL, PROCESSOR, FIRST_ARGUMENT = 0, 4, 16  # where each is loaded from
ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES


def go_offline() -> None:
    """From now on it can make only local sockets. Call `landlock.restrict` first, which permits a filter."""
    processor, make_socket = PROCESSORS[platform.machine()]
    program = [  # an operation, how many lines to skip if it holds and if it does not, and its operand
        (LOAD, 0, 0, PROCESSOR),
        (IF_EQUAL, 0, 8, processor),
        (LOAD, 0, 0, CALL),
        (IF_AT_LEAST, 6, 0, X32_CALLS),
        (IF_EQUAL, 5, 0, IO_URING_SETUP),
        (IF_EQUAL, 0, 3, make_socket),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (IF_EQUAL, 1, 0, socket.AF_NETLINK),  # ZeroMQ aborts if it cannot ask Linux for a list of interfaces
        (IF_EQUAL, 0, 1, socket.AF_UNIX),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, REFUSE),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    call("prctl", SET_SECCOMP, FILTER, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
