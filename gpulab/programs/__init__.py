"""Building and running whole programs. Internal to gpulab."""

from .commands import CRASHED, TIMED_OUT, Ran, run
from .toolkit import OPTIONAL, environment, exports

__all__ = ["CRASHED", "OPTIONAL", "TIMED_OUT", "Ran", "environment", "exports", "run"]
