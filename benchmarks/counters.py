"""Compare the simulator's counters with Nsight Compute's. Needs a GPU, `ncu`, and the right to read counters.

python benchmarks/counters.py [--save tests/data/counters/CARD.json]
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import gpulab

DATA = Path(__file__).resolve().parents[1] / "tests" / "data" / "counters"
REFERENCE = json.loads((DATA / "ncu.json").read_text())
METRICS: dict[str, str] = REFERENCE["metrics"]
ELEMENTS = 2**16

Launch = dict[str, Any]  # kernel, grid, block and n
Counters = dict[str, int]


@cache
def kernels(file: str) -> dict[str, Any]:
    """A file's kernels, compiled together."""
    from gpulab.core import Kernel
    from gpusim.compile import CppKernel, CppModule

    module = CppModule((DATA / file).read_text())
    return {name: Kernel(CppKernel(module, name)) for name in module.entries}


def launches() -> list[Launch]:
    matrices = [{key: launch[key] for key in ("kernel", "grid", "block", "n")} for launch in REFERENCE["launches"]]
    # Few blocks, because the hardware also counts as a conflict a wait for other traffic through the same cache.
    return matrices + [
        {"kernel": name, "grid": [2], "block": [40 if name == "partial_warps" else 128], "n": 100}
        for name in kernels("patterns.cu")
    ]


def run(launch: Launch) -> None:
    kernel = (kernels("kernels.cu") | kernels("patterns.cu"))[launch["kernel"]]
    a, b, out = (np.ones(ELEMENTS, np.float32) for _ in range(3))
    kernel[launch["grid"], launch["block"]](a, b, out, launch["n"])


def simulated(launch: Launch) -> Counters:
    with gpulab.trace() as trace:
        run(launch)
    if faults := [finding for finding in trace.findings if finding.kind != "slow"]:
        raise gpulab.KernelError(faults)
    return {name: int(trace.counters[name]) for name in METRICS}


def read_report(report: str) -> dict[str, Counters]:
    """Each kernel's counters, from ncu's CSV, which has a row a metric and the program's own output around it."""
    names, measured = {metric: name for name, metric in METRICS.items()}, dict[str, Counters]()
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        if row["Metric Name"] in names and re.fullmatch(r"[\d,]+(\.0+)?", row["Metric Value"]):
            value = int(float(row["Metric Value"].replace(",", "")))
            measured.setdefault(row["Kernel Name"].partition("(")[0], {})[names[row["Metric Name"]]] = value
    return measured


def measure(ncu: str, names: list[str]) -> tuple[str, dict[str, Counters]]:
    """The card's name, and the counters of each kernel."""
    command = [
        ncu,
        "--clock-control",
        "none",
        "--csv",
        "--print-units",
        "base",
        "--metrics",
        ",".join(METRICS.values()),
    ]
    command += ["--kernel-name", f"regex:^({'|'.join(names)})$", sys.executable, __file__, "--child"]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"GPULAB_BACKEND": "gpu", "LC_ALL": "C"}
    )
    card, measured = re.search(r"(?m)^card: (.*)", result.stdout), read_report(result.stdout)
    if result.returncode or not card or any(measured.get(name, {}).keys() != METRICS.keys() for name in names):
        sys.exit(f"ncu did not measure every kernel. It said:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return card[1], measured


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, metavar="FILE", help="write Nsight Compute's figures as JSON")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options, cases = parser.parse_args(arguments), launches()
    if options.child:
        for launch in cases:
            run(launch)
        print(f"card: {gpulab.device().name}", flush=True)
        return 0

    ncu = shutil.which("ncu") or sys.exit("ncu, which comes with Nsight Compute, is not on the PATH.")
    card, measured = measure(ncu, [launch["kernel"] for launch in cases])
    if options.save:
        saved = [launch | {"counters": measured[launch["kernel"]]} for launch in cases]
        options.save.write_text(json.dumps({"launches": saved, "gpu": card, "metrics": METRICS}, indent=1) + "\n")

    print(f"Nsight Compute on {card}. Where the simulator differs, its figure follows a !=.\n")
    for words in zip(*(name.split("_") for name in METRICS), strict=True):
        print(" " * 22 + "".join(f"{word:>16}" for word in words))
    wrong = 0
    for launch in cases:
        real, ours = measured[launch["kernel"]], simulated(launch)
        cells = (f"{real[name]}" + f" != {ours[name]}" * (real[name] != ours[name]) for name in METRICS)
        print(f"{launch['kernel']:22}" + "".join(f"{cell:>16}" for cell in cells))
        wrong += real != ours
    print(f"\n{len(cases) - wrong} of {len(cases)} kernels agree.")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
