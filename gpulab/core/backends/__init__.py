"""The backends: a GPU, the simulator, the recorder that marking uses, and the estimator."""

from .estimator import Estimator
from .interface import Backend, BlasCall, Launch
from .selection import backend, device, launcher, simulating, using
from .simulator import SIMULATOR, Simulator, parameters_of
