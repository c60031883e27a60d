"""A launch configuration, checked against the limits that every CUDA card shares."""

import operator
from typing import Any

from .errors import Refused
from .geometry import Geometry

THREADS_PER_BLOCK, SHARED_BYTES_PER_BLOCK = 1024, 48 * 1024
# A block's x and y are limited by its count of threads, which has a clearer message.
LIMITS = {"grid": (2**31 - 1, 65535, 65535), "block": (2**63, 2**63, 64)}


def _whole(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        advice = " In Python, / gives a float: round up with (n + size - 1) // size." * isinstance(value, float)
        raise Refused("launch", f"The {what} must be whole numbers, not {value!r}.{advice}") from None


def _extent(value: Any, what: str) -> tuple[int, ...]:
    sizes = [_whole(n, f"{what}'s sizes") for n in (value if isinstance(value, tuple | list) else [value])]
    if not 1 <= len(sizes) <= 3:
        raise Refused("launch", f"The {what} has one to three dimensions, not {len(sizes)}.")
    for axis, size, limit in zip("xyz", sizes, LIMITS[what], strict=False):
        if size < 1:
            cause = "Round the grid up, not down; and if the array is empty, skip the launch." * (what == "grid")
            raise Refused("launch", f"The {what} is {value}, but each size must be at least 1. {cause}".strip())
        if size > limit:
            raise Refused("launch", f"The {what} is {value}, but its size along {axis} can be at most {limit:,}.")
    return (*sizes, 1, 1)[:3]


def geometry(grid: Any, block: Any, shared_bytes: Any) -> Geometry:
    result = Geometry(_extent(grid, "grid"), _extent(block, "block"), _whole(shared_bytes, "shared bytes"))
    if result.threads > THREADS_PER_BLOCK:
        raise Refused(
            "launch",
            f"This block has {result.threads:,} threads, and the limit is {THREADS_PER_BLOCK:,}. "
            "Use smaller blocks, and more of them.",
        )
    if result.shared_bytes < 0:
        raise Refused("launch", f"The shared memory cannot be {shared_bytes} bytes.")
    return result


def check_resources(launch: Geometry, static_shared_bytes: int, max_threads: int | None, allowed: int) -> None:
    """`allowed` is the dynamic shared memory that the kernel has asked for."""
    limit = max(SHARED_BYTES_PER_BLOCK, static_shared_bytes + allowed if allowed else 0)
    if (shared := static_shared_bytes + launch.shared_bytes) > limit:
        problem = f"A block needs {shared:,} bytes of shared memory, and the limit is {limit:,}."
        if launch.shared_bytes:
            raise Refused("launch", problem, topic="too much shared memory")
        raise Refused("launch", f"{problem} Use smaller tiles.", topic="too much static shared memory")
    if max_threads and launch.threads > max_threads:
        raise Refused(
            "launch",
            f"A block has {launch.threads:,} threads, but this kernel's launch bounds or its use of registers "
            f"allow {max_threads:,}.",
        )
