"""The tiles that `choose` picks from, each with its pace on an H200. benchmarks/tiles.py fits those to times."""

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

    @property
    def runs_in_pairs(self) -> bool:
        """Whether an odd block costs an SM as much as two: just two fit, or a block has just two warps."""
        return self.method in ("small", "pipelined") and (self.rows, self.columns) in ((128, 128), (64, 64), (32, 32))


def _plain(rows: int, columns: int, step: int, tm: int, tn: int, *pace: float) -> Tile:
    return Tile("small", rows, columns, step, {"BM": rows, "BN": columns, "BK": step, "TM": tm, "TN": tn}, *pace)


def _by_warps(method: str, rows: int, columns: int, wm: int, wn: int, *pace: float) -> Tile:
    return Tile(method, rows, columns, 64, {"BM": rows, "BN": columns, "WM": wm, "WN": wn}, *pace)


def _in_squares(method: str, rows: int, columns: int, stages: int, cluster: int, *pace: float) -> Tile:
    constants = {"CONSUMERS": rows // 64, "B_SQUARES": columns // 64, "STAGES": stages, "CLUSTER": cluster}
    return Tile(method, rows, columns, 64, constants, *pace)


PLAIN = [
    _plain(128, 128, 8, 16, 8, 693, 808, 0.0),
    _plain(128, 64, 8, 8, 8, 374, 446, 0.0),
    _plain(128, 32, 16, 8, 4, 457, 676, 0.0),
    _plain(64, 64, 8, 8, 8, 183, 407, 0.0),
    _plain(32, 64, 16, 4, 4, 269, 437, 0.0),
    _plain(16, 128, 32, 4, 4, 578, 780, 0.0),
    _plain(32, 32, 32, 4, 4, 297, 525, 0.0),
    _plain(128, 8, 32, 4, 4, 630, 980, 0.1),
    _plain(64, 16, 16, 4, 4, 181, 604, 0.0),
    _plain(8, 128, 16, 4, 8, 198, 608, 0.0),
]
LARGEST = [
    Tile("pipelined", 128, 128, 8, {}, 655, 785, 0.6),
]
FOR_VECTORS = [
    Tile("matvec", 16, 1, 64, {"PARTS": 1}, 120, 900, 0.5),
]
BY_WARPS = [
    _by_warps("mma", 128, 128, 64, 64, 477, 553, 5.4),
    _by_warps("mma", 64, 128, 32, 64, 275, 365, 4.6),
    _by_warps("mma", 64, 64, 32, 32, 179, 256, 3.6),
    _by_warps("wmma", 128, 128, 64, 64, 756, 984, 2.0),
    _by_warps("wmma", 64, 64, 32, 32, 309, 534, 1.1),
]
HOPPER_HALVES = [
    _in_squares("hopper_small", 192, 192, 3, 1, 608, 636, 3.1),
    Tile("hopper", 128, 256, 64, {"CLUSTER": 2}, 547, 554, 2.6),
    _in_squares("hopper_small", 192, 128, 4, 1, 318, 374, 4.0),
    _in_squares("hopper_small", 128, 192, 4, 1, 328, 374, 3.9),
    _in_squares("hopper_small", 128, 128, 6, 1, 217, 275, 4.2),
    _in_squares("hopper_small", 128, 128, 4, 2, 251, 275, 3.7),
    _in_squares("hopper_small", 128, 64, 8, 1, 89, 141, 6.0),
    _in_squares("hopper_small", 64, 128, 8, 2, 147, 170, 4.7),
    _in_squares("hopper_small", 64, 64, 5, 1, 62, 127, 3.5),
]
HOPPER_FLOATS = [
    _in_squares("split", 128, 128, 3, 2, 651, 651, 3.6),
    _in_squares("split", 128, 128, 3, 1, 554, 588, 4.0),
    _in_squares("split", 128, 64, 4, 1, 188, 244, 6.2),
    _in_squares("split", 64, 64, 3, 1, 175, 175, 5.6),
    Tile("split_small", 128, 128, 64, {"CONSUMERS": 2, "B_SQUARES": 2}, 2593, 2593, 0.5),
    Tile("split_small", 64, 64, 64, {"CONSUMERS": 1, "B_SQUARES": 1}, 809, 1262, 0.3),
]
ALL = [*PLAIN, *LARGEST, *FOR_VECTORS, *BY_WARPS, *HOPPER_HALVES, *HOPPER_FLOATS]
