"""How a process gives up rights, for itself and all that it starts. See `man 7 landlock` and `man 2 seccomp`."""

import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Iterable
from enum import IntFlag
from functools import cache
from pathlib import Path

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # the same on every processor
PATH_BENEATH, SET_NO_NEW_PRIVS = 1, 38

Files = IntFlag(  # type: ignore[misc]
    "Files",
    "EXECUTE WRITE_FILE READ_FILE READ_DIR REMOVE_DIR REMOVE_FILE MAKE_CHAR MAKE_DIR MAKE_REG MAKE_SOCK MAKE_FIFO "
    "MAKE_BLOCK MAKE_SYM REFER TRUNCATE IOCTL_DEV RESOLVE_UNIX",
)
Scope = IntFlag("Scope", "ABSTRACT_UNIX_SOCKET SIGNAL")
OF_ONE_FILE = Files.EXECUTE | Files.WRITE_FILE | Files.READ_FILE | Files.TRUNCATE | Files.IOCTL_DEV
# The number by which seccomp knows each processor, and that of its socket(). NVIDIA has compilers for no others.
PROCESSORS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
IO_URING_SETUP, X32_CALLS = 425, 0x40000000  # two more ways to make a socket
SET_SECCOMP, FILTER = 22, 2
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
CALL, PROCESSOR, FIRST_ARGUMENT = 0, 4, 16  # where each is loaded from
ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES

Rule = tuple[Path, int]  # a file or a folder, and what may be done to all that is in it


def call(function: str, *arguments: int | bytes) -> int:
    """A function of the C library that Python lacks."""
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    if (result := getattr(ctypes.CDLL(None, use_errno=True), function)(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _ruleset(rights: list[IntFlag]) -> int:
    files, scopes = (sum(right for right in rights if isinstance(right, kind)) for kind in (Files, Scope))
    return call("syscall", CREATE_RULESET, attributes := struct.pack("3Q", files, 0, scopes), len(attributes), 0)


def can_refuse(right: IntFlag) -> bool:
    """Each release of Linux has added some, and distributions bring them to older ones, so ask."""
    try:
        os.close(_ruleset([right]))
    except OSError:
        return False
    return True


@cache
def _refusable() -> list[IntFlag]:
    return [right for right in (*Files, *Scope) if can_refuse(right)]


def restrict(rules: Iterable[Rule]) -> None:
    """Gives up all other files, and what else Linux can refuse. It binds only this thread: call it after a fork."""
    ruleset, known = _ruleset(_refusable()), sum(right for right in _refusable() if isinstance(right, Files))
    for path, rights in rules:
        try:
            file = os.open(path, os.O_PATH)
        except OSError:  # what is not there, or is out of this user's reach, needs no rule
            continue
        allowed = rights & (known if os.path.isdir(path) else known & OF_ONE_FILE)
        call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", allowed, file), 0)
        os.close(file)
    call("prctl", SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def go_offline() -> None:
    """From now on it can make only local sockets. Call `restrict` first, which permits a filter.

    Landlock's own rules for TCP need Linux 6.7, and even then let a socket of Multipath TCP through to any port.
    """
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
