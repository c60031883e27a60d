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
    _plain(128, 128, 8, 16, 8, 660, 800, 4),
    _plain(128, 64, 8, 8, 8, 370, 480, 4),
    _plain(64, 64, 16, 8, 4, 420, 550, 2),
    _plain(64, 32, 16, 4, 4, 260, 360, 2),
    _plain(32, 32, 16, 4, 4, 150, 330, 2),
]
LARGEST = [
    Tile("pipelined", 128, 128, 8, {}, 655, 800, 4),
]
BY_WARPS = [
    _by_warps("mma", 128, 128, 64, 64, 620, 750, 3),
    _by_warps("mma", 64, 64, 32, 32, 230, 300, 3),
    _by_warps("wmma", 128, 128, 64, 64, 880, 1300, 2),
    _by_warps("wmma", 64, 64, 32, 32, 330, 800, 2),
]
HOPPER_HALVES = [
    Tile("hopper", 128, 256, 64, {"CLUSTER": 2}, 650, 650, 3),
    _in_squares("hopper_small", 128, 256, 4, 2, 660, 660, 3),
    _in_squares("hopper_small", 128, 128, 6, 1, 360, 360, 3),
    _in_squares("hopper_small", 64, 64, 12, 1, 170, 170, 4),
]
HOPPER_FLOATS = [
    _in_squares("split", 128, 128, 3, 2, 1000, 1000, 2),
    _in_squares("split", 64, 64, 6, 1, 400, 400, 2),
]
