"""The backends: a GPU, the simulator, the recorder that marking uses, and the estimator."""

from .choosing import backend, device, launcher, simulating, using
from .encoding import MAX_TAPE_BYTES, decode, encode
from .estimator import Estimator
from .interface import Backend, BlasCall, Launch
from .player import Player
from .recorder import Builds, Recorder
from .simulator import SIMULATOR, Simulator, parameters_of

__all__ = [
    "MAX_TAPE_BYTES",
    "SIMULATOR",
    "Backend",
    "BlasCall",
    "Builds",
    "Estimator",
    "Launch",
    "Player",
    "Recorder",
    "Simulator",
    "backend",
    "decode",
    "device",
    "encode",
    "launcher",
    "parameters_of",
    "simulating",
    "using",
]
