"""The ladder of matrix products: one .cu file a rung, the table that launches them, and their benchmark."""

from .bench import run_bench
from .product import METHODS, matmul
from .rungs import rung, source

__all__ = ["METHODS", "matmul", "run_bench", "rung", "source"]
