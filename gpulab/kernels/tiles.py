"""The tiles that `choose` picks from, each with its pace on an H100. `python benchmarks/tiles.py` measures those."""

from typing import NamedTuple


class Tile(NamedTuple):
    method: str
    rows: int
    columns: int
    step: int  # along K
    constants: dict[str, int]
    crowded: float  # the nanoseconds that a step adds to an SM's work, when other blocks there fill its waits
    alone: float  # the nanoseconds that a step takes when nothing fills them
    ends: float  # what starting and storing a tile cost, counted in steps


def _plain(rows: int, columns: int, step: int, tm: int, tn: int, *pace: float) -> Tile:
    return Tile("small", rows, columns, step, {"BM": rows, "BN": columns, "BK": step, "TM": tm, "TN": tn}, *pace)


def _by_warps(method: str, rows: int, columns: int, wm: int, wn: int, *pace: float) -> Tile:
    return Tile(method, rows, columns, 64, {"BM": rows, "BN": columns, "WM": wm, "WN": wn}, *pace)


def _in_squares(method: str, rows: int, columns: int, stages: int, cluster: int, *pace: float) -> Tile:
    constants = {"CONSUMERS": rows // 64, "B_SQUARES": columns // 64, "STAGES": stages, "CLUSTER": cluster}
    return Tile(method, rows, columns, 64, constants, *pace)


PLAIN = [
    _plain(128, 128, 8, 16, 8, 705, 547, 0.0),
    _plain(128, 64, 8, 8, 8, 370, 461, 0.0),
    _plain(128, 32, 16, 8, 4, 466, 730, 0.0),
    _plain(64, 64, 8, 8, 8, 183, 413, 0.0),
    _plain(16, 128, 32, 4, 4, 607, 873, 0.0),
]
LARGEST = [
    Tile("pipelined", 128, 128, 8, {}, 674, 774, 2.2),
]
BY_WARPS = [
    _by_warps("mma", 128, 128, 64, 64, 589, 644, 5.3),
    _by_warps("mma", 64, 128, 32, 64, 379, 425, 4.3),
    _by_warps("mma", 64, 64, 32, 32, 249, 297, 3.1),
    _by_warps("wmma", 128, 128, 64, 64, 864, 1085, 1.9),
    _by_warps("wmma", 64, 64, 32, 32, 374, 588, 1.0),
]
HOPPER_HALVES = [
    _in_squares("hopper_small", 192, 192, 3, 1, 789, 460, 2.1),
    Tile("hopper", 128, 256, 64, {"CLUSTER": 2}, 628, 129, 3.9),
    _in_squares("hopper_small", 128, 192, 4, 1, 539, 344, 2.1),
    _in_squares("hopper_small", 128, 128, 6, 1, 449, 347, 1.8),
    _in_squares("hopper_small", 64, 128, 4, 1, 322, 294, 1.1),
    _in_squares("hopper_small", 64, 64, 5, 1, 213, 201, 0.9),
]
HOPPER_FLOATS = [
    _in_squares("split", 128, 128, 3, 2, 1734, 2253, 3.0),
    _in_squares("split", 128, 128, 3, 1, 1861, 2347, 2.3),
    _in_squares("split", 128, 64, 4, 1, 1369, 924, 3.3),
    _in_squares("split", 64, 64, 3, 1, 1068, 267, 2.3),
]
