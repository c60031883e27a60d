"""`gpulab calibrate`: times the microbenchmarks on this GPU, and turns the times into a card's row of constants."""

import datetime
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpusim.compile import CppKernel, CppModule
from gpusim.cost import Card, cards_folder, own_cards_folder, plain_name, save_card
from gpusim.errors import UserError
from gpusim.geometry import WARP
from gpusim.interpreter import SECTOR

from .. import cublas
from ..core import Kernel, backend, benchmark, device, zeros
from .product import matmul

LINE, FLOAT4 = 128, 16
Row = dict[str, Any]


def _seconds(call: Callable[[], object]) -> float:
    return benchmark(call, repeats=7, warmup=2).median


class _Bench:
    def __init__(self) -> None:
        module = CppModule((cards_folder() / "microbenchmarks.cu").read_text(encoding="utf-8"))
        self.kernels = {name: Kernel(CppKernel(module, name)) for name in module.entries}
        self.sms, self.out = device().sm_count or 0, zeros(256)
        self.full = self.sms * (device().threads_per_sm or 0) // 256, 256  # a launch that just fills the card
        self.launch = _seconds(self.kernels["nothing"][1, 1])
        self.hertz = 2 * 10**7 / (_seconds(partial(self.kernels["spin"][1, 1], 2 * 10**7)) - self.launch)

    def cycles(self, name: str, shape: tuple[int, ...], *arguments: Any) -> float:
        return (_seconds(partial(self.kernels[name][shape], *arguments)) - self.launch) * self.hertz


def calibrate(name: str | None, out: Path | None) -> str:
    """Returns what to tell the user."""
    if not backend().can_time:
        raise UserError(
            "calibrate needs a GPU, since it measures one. Without one, estimate for a card that gpulab knows."
        )
    name = (name or re.sub(r"NVIDIA|GeForce|Tesla", "", device().name)).strip()
    if not plain_name(name):
        raise UserError(f"A card's name needs a letter or a digit, and {name!r} has none.")
    path = out or own_cards_folder() / f"{plain_name(name)}.json"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_card(_measure(name), path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    advice = f"copy it into {own_cards_folder()}, and pass" if out else "pass"
    return f'Wrote {path}. To use it, {advice} card="{name}" to gpulab.estimate.'


def _measure(name: str) -> Card:
    bench = _Bench()
    row = _limits() | _launches(bench) | _units(bench) | _caches(bench) | _bus()
    row = {key: _rounded(value) if isinstance(value, float) else value for key, value in row.items()}
    return Card(name, source=f"gpulab calibrate, {datetime.date.today()}", is_measured=True, **row, **_cublas(row))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _limits() -> Row:
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    return {
        "device": device().name,
        "capability": device().compute_capability,
        "sms": device().sm_count,
        "warps_per_sm": device().warps_per_sm,
        "blocks_per_sm": card["maxBlocksPerMultiProcessor"],
        "shared_bytes_per_sm": card["sharedMemPerMultiprocessor"],
    }


def _launches(bench: _Bench) -> Row:
    nothing, blocks, room = bench.kernels["nothing"], 1000, device().shared_bytes_opt_in
    nothing.allow_shared(room)
    ten_more = _seconds(lambda: [nothing[1, 1]() for _ in range(11)]) - bench.launch
    return {
        "clock_ghz": bench.hertz / 1e9,
        "first_launch_us": bench.launch * 1e6,
        "next_launch_us": ten_more / 10 * 1e6,
        "block_start_cycles": bench.cycles("nothing", (blocks * bench.sms, WARP)) / blocks,
        # With all of an SM's shared memory, a block cannot start until the one before it has gone.
        "block_turnover_cycles": bench.cycles("nothing", (blocks * bench.sms, 256, 0, room)) / blocks,
    }


def _units(bench: _Bench) -> Row:
    turns, threads = 500, bench.full[0] * bench.full[1] // bench.sms

    def per_cycle(name: str, each_turn: float) -> float:
        return threads * turns * each_turn / bench.cycles(name, bench.full, bench.out, turns)

    def lanes(name: str) -> int:
        return 2 ** round(np.log2(per_cycle(name, 64)))

    def atomic_cycles(name: str, dtype: type) -> float:
        return bench.cycles(name, (1024, 256), zeros(1, dtype), 0) / (1024 * 256)

    return {
        "float32_lanes": lanes("float32_units"),
        "float64_lanes": lanes("float64_units"),
        "tensor_flops": per_cycle("tensor_cores", 4 * 2 * 16**3 / WARP) if not backend().lack((7, 0)) else 0,
        "l1_pass_cycles": round(WARP / per_cycle("shared_passes", 16)),
        "integer_atomic_cycles": atomic_cycles("add_integers", np.int32),
        "float_atomic_cycles": atomic_cycles("add_floats", np.float32),
    }


def _caches(bench: _Bench) -> Row:
    import cupy

    l2 = device().l2_bytes or 0
    large = 2 ** int(np.log2(min(max(32 * l2, 2**28), (device().memory_bytes or 0) / 4)))
    data, small = cupy.random.default_rng(0).random(large // 4, np.float32), l2 // 4

    def reading(nbytes: int, stride: int = FLOAT4) -> float:
        """The cycles of one SM for each piece of `stride` bytes."""
        turns = large // nbytes
        cycles = bench.cycles("read", bench.full, data, bench.out, nbytes // FLOAT4, stride // FLOAT4, turns)
        return cycles * bench.sms / (turns * nbytes / stride)

    def latency(nbytes: int, lanes: int = 1) -> float:
        order, links = np.random.default_rng(0).permutation(nbytes // LINE) * (LINE // 4), zeros(nbytes // 4, np.uint32)
        links[cupy.asarray(order)] = cupy.asarray(np.roll(order, -1), np.uint32)
        places = cupy.asarray(order[:: len(order) // lanes], np.uint32)
        steps = len(order) if nbytes <= l2 else 1000
        steps *= -(-1000 // steps) if nbytes > 2**14 else 1000
        return bench.cycles("chase", (1, lanes), links, places, steps) / steps

    def scattered(nbytes: int) -> float:
        """The nanoseconds for each read at a random place among so many bytes."""
        reads = large // 256
        return (
            bench.cycles("read_scattered", (reads // 256, 256), data, bench.out, nbytes // 4)
            / reads
            / bench.hertz
            * 1e9
        )

    from_l2, from_memory = reading(small), reading(large)
    halves, turns, modest = data.reshape(2, -1), large // small, 2 ** int(np.log2(4 * l2))
    # A random read misses L2 with the chance 1 - held / size. Two sizes give what is held, and what a miss takes.
    slope = (scattered(large) - scattered(modest)) / (1 / modest - 1 / large)
    miss = scattered(large) + slope / large
    row = {
        "l2_bytes": l2,
        "l2_common_bytes": float(np.clip(slope / miss, l2 / 2, l2)),
        "l2_read_cycles": from_l2 * SECTOR / FLOAT4,
        "l2_request_cycles": reading(small, LINE),
        "read_gb_per_s": FLOAT4 * bench.sms / from_memory * bench.hertz / 1e9,
        "copy_gb_per_s": large / bench.cycles("copy", (large // 2 // FLOAT4 // 256, 256), *halves) * bench.hertz / 1e9,
        "visits_per_ns": 1 / scattered(large),
        "l1_latency": latency(2**13),
        "l2_latency": latency(min(small, 2**21)),
        "memory_latency": latency(large // 2),
        "memory_latency_of_32": latency(large // 2, WARP),
    }
    writing = bench.cycles("write", bench.full, data, small // FLOAT4, turns)
    return row | {"l2_write_cycles": writing * bench.sms / (turns * small / SECTOR)}


def _bus() -> Row:
    import cupyx

    size = 2**24
    array, pageable, pinned = zeros(size), np.ones(size, np.float32), cupyx.zeros_pinned(size, np.float32)

    def rate(call: Callable[[], object]) -> float:
        return array.nbytes / _seconds(call) / 1e9

    return {
        "to_device_gb_per_s": rate(lambda: array.set(pageable)),
        "to_host_gb_per_s": rate(lambda: array.get(out=pageable)),
        "pinned_gb_per_s": rate(lambda: array.set(pinned)),
        "copy_us": _seconds(lambda: array[:1].get(out=pageable[:1])) * 1e6,
    }


def _cublas(row: Row) -> Row:
    import cupy

    n, handle, cycles = 4096, cublas.Handle(), row["sms"] * row["clock_ghz"]
    units = {"float32": 2 * row["float32_lanes"], "float16": row["tensor_flops"], "float64": 2 * row["float64_lanes"]}
    peaks, shares = {}, {}
    for dtype, measured in units.items():
        a, b, c = (cupy.random.default_rng(seed).standard_normal((n, n)).astype(dtype) for seed in range(3))
        doubles = partial(cublas.dgemm, handle, cublas.OP_N, cublas.OP_N, n, n, n, 1.0, a, n, b, n, 0.0, c, n)
        gflops = 2 * n**3 / _seconds(doubles if dtype == "float64" else partial(matmul, a, b, "cublas", c)) / 1e9
        # An SM's peak in a cycle is a power of two. cuBLAS may use units that the microbenchmarks do not.
        peaks[dtype] = _rounded(2 ** np.ceil(np.log2(max(measured * 0.95, gflops / cycles))) * cycles)
        shares[dtype] = _rounded(gflops / peaks[dtype])
    return {"peak_gflops": peaks, "cublas_shares": shares}
