"""Times every launch on this GPU: python -m benchmarks.launches.measure FILE"""

import datetime
import json
import sys
from pathlib import Path

from tqdm import tqdm

import gpulab

from .jobs import JOBS


def measure():
    seconds = {}
    for name, job in tqdm(JOBS.items()):
        timings = {way: gpulab.benchmark(call, repeats=9, warmup=2) for way, call in job().items()}
        seconds[name] = {way: float(f"{timing.median:.4g}") for way, timing in timings.items()}
    return {"version": 1, "card": gpulab.device().name, "date": datetime.date.today().isoformat(), "seconds": seconds}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(measure(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
