"""The backends: a GPU, and the simulator."""

from .interface import Backend
from .selection import backend, device, launcher, simulating, using
from .simulator import SIMULATOR
