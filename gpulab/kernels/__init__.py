"""The ladder of matrix products: one .cu file a rung, the table that launches them, and their benchmark."""

from .bench import run_bench
from .calibration import calibrate
from .choosing import choose
from .product import METHODS, matmul
from .rungs import rung, source

__all__ = ["METHODS", "calibrate", "choose", "matmul", "run_bench", "rung", "source"]
