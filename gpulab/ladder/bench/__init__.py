"""`gpulab bench`: the ladder, verified and timed against cuBLAS."""

from .command import run_bench
