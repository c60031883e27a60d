"""Which of an SM's units each machine instruction keeps busy, and for how long."""

import re
from functools import cache

from ..geometry import WARP
from ..ptx.assembler import NotForThisCard
from .cards import Card

INTEGER_LANES, SPECIAL_LANES = 64, 16

# The first pattern that fits says how many turns a warp takes on each unit. The rest cost only their issue.
TURNS = {
    r"IMAD\.(WIDE|HI)": {"integers, multiplying": 2, "float32": 2},
    r"IMAD|IMUL|IDP": {"integers, multiplying": 1, "float32": 1},
    r"FFMA|FADD|FMUL|HFMA2|HADD2|HMUL2": {"float32": 1},
    r"DFMA|DADD|DMUL|DSETP": {"float64": 1},
    r"(F2F|F2I|I2F|FRND)\..*F64": {"special functions": 1, "float64": 1},
    r"(MUFU|F2F|F2I|I2F|FRND|POPC|FLO|BREV)\b": {"special functions": 1},
    r"IADD|LEA|LOP|PLOP|SHF\b|[IF]SET|[IF]MNMX|VIMNMX|VIADDMNMX|F?SEL|PRMT|MOV|IABS|I2FP|F2FP": {"integers": 1},
}


@cache
def _turns(name: str) -> dict[str, int]:
    return next((turns for pattern, turns in TURNS.items() if re.match(pattern, name)), {})


def tensor_flops(name: str) -> int:
    """Those of an instruction such as HMMA.16816.F32, as so many in float16."""
    if not (shape := re.match(r"([HID])MMA\.(16|8)(8)(\d+)", name)):
        return 0
    effort = 2 if "TF32" in name else {"H": 1, "I": 0.5, "D": 16}[shape[1]]
    return int(2 * int(shape[2]) * int(shape[3]) * int(shape[4]) * effort)


def unit_cycles(name: str, card: Card) -> dict[str, float]:
    """For one warp."""
    if flops := tensor_flops(name):
        if not card.tensor_flops:
            raise NotForThisCard("it has no tensor cores")
        return {"tensor cores": flops / card.tensor_flops}
    lanes = {
        "float32": card.float32_lanes,
        "float64": card.float64_lanes,
        "special functions": SPECIAL_LANES,
    }
    return {unit: turns * WARP / lanes.get(unit, INTEGER_LANES) for unit, turns in _turns(name).items()}


def access_width(name: str) -> int:
    """In bytes. The assembler may join neighbouring accesses to shared memory into one wide one."""
    return 16 if ".128" in name else 8 if ".64" in name else 4
