"""Refuses a launch for which a card would lack registers or memory."""

from contextlib import suppress
from functools import cache
from weakref import WeakKeyDictionary

from ..compile import PythonKernel
from ..cost import Card, NotForThisCard, assemble, card_named, room_for
from ..errors import CompileError, Refused
from ..findings import SimulatorError
from ..geometry import WARP, Geometry
from ..h100 import CARD_NAME, PROPERTIES, SMS
from ..heap import Heap
from ..interpreter import Program
from ..ptx import most_live_words
from .work import Launch

MOST_REGISTERS, MOST_LOCAL_BYTES = 255, 2**19  # of a thread
# The assembler needs more registers than the PTX has values alive, since it starts loads early and expands divisions.
GROWTH, SPARE_REGISTERS = 1.5, 24

_ceilings: WeakKeyDictionary[Program, int] = WeakKeyDictionary()
_counts: WeakKeyDictionary[Program, int] = WeakKeyDictionary()


@cache
def _card() -> Card:
    return card_named(CARD_NAME)


@cache
def _most_threads(registers: int) -> int:
    sizes = range(PROPERTIES["maxThreadsPerBlock"], 0, -WARP)
    return next(n for n in sizes if room_for(_card(), Geometry((1, 1, 1), (n, 1, 1), 0), registers, 0).blocks)


def _ceiling(program: Program) -> int:
    """A generous guess at its registers, which spares most kernels the assembler."""
    if program not in _ceilings:
        guess = GROWTH * most_live_words(program.basic_blocks, program.live) + SPARE_REGISTERS
        _ceilings[program] = min(int(guess), MOST_REGISTERS)
    return _ceilings[program]


def _registers(program: Program) -> int:
    if program not in _counts:
        try:
            _counts[program] = assemble(program.ptx, program.entry, _card().capability).registers
        except (NotForThisCard, SimulatorError):  # what is not known is no reason to refuse
            _counts[program] = 1
    return _counts[program]


def _lack(program: Program, threads: int) -> Refused | None:
    if (constant := program.layout.bytes_in("const")) > (limit := PROPERTIES["totalConstMem"]):
        problem = f"This kernel has {constant:,} bytes of constant memory, and the limit is {limit:,}."
        return Refused("launch", f"{problem} Pass a large table as an argument instead.", "too much memory")
    local = max((v.size or 0 for v in program.layout.variables if v.space == "local"), default=0)
    if local > MOST_LOCAL_BYTES:
        problem = f"Each thread has {local:,} bytes of local arrays, and the limit is {MOST_LOCAL_BYTES:,}."
        return Refused("launch", f"{problem} Give each thread a part of a global array instead.", "too much memory")
    # The assembler keeps within a kernel's launch bounds.
    if program.max_threads or threads <= _most_threads(MOST_REGISTERS) or threads <= _most_threads(_ceiling(program)):
        return None
    if threads <= (most := _most_threads(registers := _registers(program))):
        return None
    return Refused(
        "launch",
        f"Each thread of this kernel needs {registers} registers on an {CARD_NAME}, and a block has "
        f"{PROPERTIES['regsPerBlock']:,}. That is enough for {most:,} threads, but this block has {threads:,}. "
        "Use smaller blocks, and more of them.",
        "too many registers",
    )


def check_fit(launch: Launch, program: Program, heap: Heap) -> None:
    """Raises Refused. `program` is the one that will run, and the verdict rests on the one that a card would."""
    code, threads = launch.code, launch.geometry.threads
    with suppress(CompileError, SimulatorError):
        optimised = program if launch.optimise else code.for_simulator(launch.values, True, heap).program
        # Numba takes long to build a kernel again without the simulator's checks, which only add registers.
        if _lack(optimised, threads) and (lack := _lack(code.for_estimate(launch.values, heap).program, threads)):
            raise lack
        is_cooperative = launch.geometry.is_cooperative
        if isinstance(code, PythonKernel):  # with a grid barrier it always is. Numba's front end has checked its own
            is_cooperative = bool(program.grid_barriers) and not is_cooperative
        if is_cooperative and launch.geometry.blocks > SMS:
            built = code.for_estimate(launch.values, heap).program
            check_grid(launch.geometry, _registers(built), built.layout.bytes_in("shared"))


def check_grid(geometry: Geometry, registers: int, static_shared_bytes: int) -> None:
    """For a cooperative launch. Raises Refused."""
    room = room_for(_card(), geometry, registers, static_shared_bytes + geometry.shared_bytes)
    if geometry.blocks > SMS * room.blocks:
        raise Refused(
            "launch",
            f"All the blocks of a cooperative launch must run at once, but this one has {geometry.blocks:,}, and an "
            f"{CARD_NAME} has room for {SMS * room.blocks:,}: {room.blocks} on each of its {SMS} SMs, by its limit on "
            f"{room.limit}. Launch no more than the occupancy calculator allows, and let each thread loop over "
            "several elements.",
            "cooperative grid too large",
        )
