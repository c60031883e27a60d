"""Runs code that is written for Numba alone, by standing in for the driver under numba.cuda."""

from .installing import simulate_numba
