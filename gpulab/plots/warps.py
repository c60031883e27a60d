"""Pictures of warps: their addresses over sectors and banks, and which of their lanes work."""

import numpy as np

from gpusim.geometry import WARP
from gpusim.interpreter import BANKS, SECTOR, Access, Run, bank_conflicts

from ..core import Trace
from .accesses import launch_of, not_sampled, phases, select
from .canvas import BLUE, DARK, ORANGE, PALE, SKY, WHITE, Picture, draw_cells, write

LINE_WORDS, SECTOR_WORDS = 32, SECTOR // 4


def _requests(run: Run, space: str, array: str | None, kind: str, warp: int) -> list[Access]:
    """The accesses of one warp, counted through the whole launch."""
    if kind not in ("read", "write"):
        raise ValueError(f'kind is "read" or "write", not {kind!r}.')
    requests = []
    for access in select(run, space, (kind,), array):
        if (ours := run.threads_of(access) // WARP == warp).any():
            requests.append(access._replace(slots=access.slots[ours] % WARP, offsets=access.offsets[ours].astype(int)))
    if not requests:
        raise ValueError(f"Warp {warp} made no such {kind}{not_sampled(run)}")
    return requests


def _lanes_by_word(request: Access) -> dict[int, list[int]]:
    words: dict[int, list[int]] = {}
    for lane, offset in zip(request.slots.tolist(), (request.offsets + request.start).tolist(), strict=True):
        for word in range(offset // 4, (offset + request.width - 1) // 4 + 1):
            words.setdefault(word, []).append(lane)
    return words


def _label(lanes: list[int]) -> str:
    return str(lanes[0]) + "+" * (len(lanes) > 1)


def _title(request: Access, warp: int) -> str:
    return f"Warp {warp} {request.kind}s {request.label.name} on {request.site}"


def sectors(trace: Trace, array: str | None = None, kind: str = "read", warp: int = 0) -> Picture:
    """A warp's first request to global memory, laid over 32-byte sectors."""
    request = _requests(launch_of(trace), "global", array, kind, warp)[0]
    words = _lanes_by_word(request)
    lines = sorted({word // LINE_WORDS for word in words})
    moved = {word // SECTOR_WORDS for word in words}
    shown = np.array(lines)[:, None] * LINE_WORDS + np.arange(LINE_WORDS)
    codes = np.isin(shown // SECTOR_WORDS, list(moved)).astype(int) + np.isin(shown, list(words))
    used = len(np.unique(request.offsets)) * request.width
    summary = f"{len(moved)} sector{'s' * (len(moved) > 1)}, {len(moved) * SECTOR:,} bytes moved for {used} used"
    picture = Picture(f"{_title(request, warp)}: {summary}", 8, 0.225 * len(lines) + 1.25)
    axes = picture.subplots()
    draw_cells(axes, codes, (PALE, ORANGE, SKY))
    axes.vlines(np.arange(0, LINE_WORDS + 1, SECTOR_WORDS) - 0.5, -0.5, len(lines) - 0.5, DARK, clip_on=False)
    for word, lanes in words.items():
        write(axes, word % LINE_WORDS, lines.index(word // LINE_WORDS), _label(lanes), 7)
    axes.set_yticks(range(len(lines)), [f"byte {4 * LINE_WORDS * line:,}" for line in lines])
    axes.set_xticks(range(0, LINE_WORDS, SECTOR_WORDS), [f"+{4 * word}" for word in range(0, LINE_WORDS, SECTOR_WORDS)])
    shared = any(len(lanes) > 1 for lanes in words.values())
    picture.key(
        {
            "used (numbers are lanes" + "; + marks several" * shared + ")": SKY,
            "moved but not used": ORANGE,
            "not moved": PALE,
        }
    )
    return picture.shown()


def banks(trace: Trace, array: str | None = None, kind: str = "read", warp: int = 0) -> Picture:
    """A warp's worst request to shared memory: the words that queue at each bank."""

    def conflicts(request: Access) -> int:
        return int(bank_conflicts(request.slots, request.offsets, request.width, kind == "read", None).sum())

    request = max(_requests(launch_of(trace), "shared", array, kind, warp), key=conflicts)
    words = _lanes_by_word(request)
    queues = [sorted(word for word in words if word % BANKS == bank) for bank in range(BANKS)]
    depth, extra = max(map(len, queues)), conflicts(request)
    codes = np.array([[(row < len(q)) * (1 + (row >= depth - extra)) for q in queues] for row in range(depth)])
    summary = f"{extra} extra pass{'es' * (extra > 1)}" if extra else "no conflict"
    picture = Picture(f"{_title(request, warp)}: {summary}", 8, min(0.23 * depth, 4.2) + 1.4)
    axes = picture.subplots()
    draw_cells(axes, codes, (PALE, SKY, ORANGE), aspect="auto")
    for bank, queue in enumerate(queues):
        for row, word in enumerate(queue):
            write(axes, bank, row, _label(words[word]), 7)
    rows = range(0, depth, -(-depth // 8))
    axes.set_yticks(rows, [str(row + 1) for row in rows])
    axes.set_xlabel("bank", fontsize=9)
    axes.set_ylabel("pass", fontsize=9)
    shared = any(len(lanes) > 1 for lanes in words.values())
    picture.key({"served at once (numbers are lanes" + "; + marks several" * shared + ")": SKY, "has to wait": ORANGE})
    return picture.shown()


def activity(trace: Trace) -> Picture:
    """Which threads of the first block write shared memory between one barrier and the next."""
    run = launch_of(trace)
    working: dict[int, np.ndarray] = {}
    for access in select(run, "shared", ("write", "atomic")):
        who = run.threads_of(access)
        if (ours := who < run.geometry.slots).any():
            phase = int(phases(run, access)[ours][0])
            working.setdefault(phase, np.zeros(run.geometry.slots, int))[who[ours]] = 1
    if not working:
        raise ValueError(f"The first block of {run.kernel} wrote no shared memory.")
    order = sorted(working)[:32]
    warps = np.array([working[phase] for phase in order]).reshape(len(order), -1, WARP)
    codes = (warps + warps.any(axis=2, keepdims=True)).reshape(len(order), -1)
    picture = Picture(f"{run.kernel}: who works in the first block", 8, 0.25 * len(order) + 1.4)
    axes = picture.subplots()
    draw_cells(axes, codes, (PALE, ORANGE, BLUE), aspect="auto")
    axes.hlines(np.arange(len(order)) - 0.5, -0.5, codes.shape[1] - 0.5, WHITE)
    axes.vlines(np.arange(WARP, codes.shape[1], WARP) - 0.5, -0.5, len(order) - 0.5, DARK)
    axes.set_xticks(range(0, codes.shape[1], WARP * -(-codes.shape[1] // 512)))
    axes.set_yticks(range(len(order)), [str(phase) for phase in order])
    axes.set_xlabel("thread (lines divide warps)", fontsize=9)
    axes.set_ylabel("barriers passed", fontsize=9)
    picture.key({"works": BLUE, "idles in a warp that works": ORANGE, "its whole warp rests": PALE})
    return picture.shown()
