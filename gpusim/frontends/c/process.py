"""The running program, as the runtime sees it: a source of calls, and memory to read and write."""

import os
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .shims import BLOCKS, FRAMES

CALL, ORDER, WORD = struct.Struct(f"64s2Q8x{2 * FRAMES}Q"), struct.Struct("7Q"), struct.Struct("Q")
HELPERS = (
    "mmap",
    "munmap",
    "mprotect",
    "malloc",
    "free",
    "fflush",
    "print",
    "start_watchdog",
    "blocks",
)  # as in channel.c
LONGEST_STRING = 2**16
TICK_MICROSECONDS = 100_000


class Ended(Exception):
    """The program has gone."""


class BadAddress(Exception):
    """The program has no memory there."""


class Call(NamedTuple):
    name: str
    thread: int
    host_seconds: float  # since the call before it returned
    frames: tuple[int, ...]  # where each function that is under way will go on
    stack: tuple[int, ...]  # the borders between their parts of the stack
    arguments: bytes


class Process:
    def __init__(
        self, pid: int, channel: socket.socket, serve: Callable[[Call], None], tick: Callable[[], None]
    ) -> None:
        self.pid, self._channel, self._serve, self._tick = pid, channel, serve, tick
        self._helpers, self._memory = dict[str, int](), -1
        self._strings: dict[bytes, int] = {}
        # Python's own time-out would cost a second system call for each message.
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", 0, TICK_MICROSECONDS))

    def started(self, arguments: bytes) -> None:
        self._helpers = dict(zip(HELPERS, struct.unpack(f"{len(HELPERS)}Q", arguments), strict=True))
        self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)

    def close(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)

    # Calls, in both directions

    def serve_until_a_result(self) -> int:
        """Raises Ended."""
        while True:
            self._tick()
            try:
                message = self._channel.recv(2**12)
            except BlockingIOError:
                continue
            except ConnectionError:
                raise Ended from None
            if len(message) < CALL.size:
                if not message:
                    raise Ended
                return int(WORD.unpack(message)[0])
            name, thread, nanoseconds, *frames = CALL.unpack_from(message)
            self._serve(
                Call(
                    name.rstrip(b"\0").decode(),
                    thread,
                    nanoseconds / 1e9,
                    tuple(frames[:FRAMES]),
                    tuple(frames[FRAMES:]),
                    message[CALL.size :],
                )
            )

    def _send(self, function: int, *words: int) -> None:
        try:
            self._channel.send(ORDER.pack(function, *(word % 2**64 for word in words), *[0] * (6 - len(words))))
        except ConnectionError:
            raise Ended from None

    def answer(self, result: int) -> None:
        self._send(0, result)

    def call(self, function: str | int, *words: int) -> int:
        """Has the thread that is waiting for an answer call a helper, or a function of the program's own."""
        self._send(self._helpers[function] if isinstance(function, str) else function, *words)
        return self.serve_until_a_result()

    def print(self, text: str) -> None:
        """Through the program's own stdout, so that it keeps its order."""
        address = self.call("malloc", len(data := text.encode()))
        self.write(address, data)
        self.call("print", address, len(data))
        self.call("free", address)

    # Memory

    def read(self, address: int, size: int) -> np.ndarray:
        self.read_into(address, data := np.empty(size, np.uint8))
        return data

    def read_into(self, address: int, data: np.ndarray) -> None:
        self._move(os.preadv, address, data)

    def write(self, address: int, data: Any) -> None:
        self._move(os.pwritev, address, np.frombuffer(data, np.uint8))

    def _move(self, move: Callable[..., int], address: int, data: np.ndarray) -> None:
        done = 0
        try:
            while done < data.size:
                if not (count := move(self._memory, [data[done:].data], address + done)):
                    raise Ended
                done += count
        except (OSError, OverflowError):
            raise BadAddress from None

    def has(self, address: int) -> bool:
        try:
            self.read(address, 1)
        except BadAddress:
            return False
        return True

    def word_at(self, address: int) -> int:
        return int(self.read(address, WORD.size).view(np.uint64)[0])

    def string_at(self, address: int) -> str:
        return os.pread(self._memory, LONGEST_STRING, address).partition(b"\0")[0].decode()

    def lasting(self, text: bytes) -> int:
        """The address of a copy of a string."""
        if text not in self._strings:
            self._strings[text] = self.call("malloc", len(text) + 1)
            self.write(self._strings[text], text + b"\0")
        return self._strings[text]

    def size_of_block(self, address: int) -> int | None:
        """If malloc or new gave this very address, and that is remembered."""
        start, size = self.read(self._helpers["blocks"] + address // 16 % BLOCKS * 16, 16).view(np.uint64).tolist()
        return size if start == address else None
