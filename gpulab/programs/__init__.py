"""Building and running whole programs. Internal to gpulab."""

from .commands import CRASHED, TIMED_OUT, Ran, run
from .plain_numba import simulate_numba
from .running import SIMULATED_CARD, run_program, simulated
from .runtime import Failure, Hook
from .toolkit import OPTIONAL, environment, exports

__all__ = [
    "CRASHED",
    "OPTIONAL",
    "SIMULATED_CARD",
    "TIMED_OUT",
    "Failure",
    "Hook",
    "Ran",
    "environment",
    "exports",
    "run",
    "run_program",
    "simulate_numba",
    "simulated",
]
