"""Times `gpulab run` on the simulator, for the programs that are named, or else for each in programs/.

Each runs twice, and the second run counts, so that nvcc's time is left out.
"""

import os
import subprocess
import sys
import time
from pathlib import Path


def seconds_of(program: Path) -> float:
    command, start = [sys.executable, "-m", "gpulab", "run", str(program)], time.perf_counter()
    subprocess.run(command, env=os.environ | {"GPULAB_BACKEND": "sim"}, capture_output=True, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    total = 0.0
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).with_name("programs").glob("*.cu"))):
        seconds_of(path)
        total += (seconds := seconds_of(path))
        print(f"{path.stem:20}{seconds:6.1f} s", flush=True)
    print(f"{'In all':20}{total:6.1f} s")
