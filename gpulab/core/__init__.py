"""Kernels, arrays, devices, traces, errors and timing: what everything above the simulator stands on."""

from .arrays import allocate, empty, to_device, zeros
from .backends import backend, device, launcher, simulating
from .comparison import Comparison, compare, within
from .devices import find_gpu
from .estimates import Estimate, a_card, estimate, estimate_in, roughly
from .kernels import ADVICE, Kernel, kernel
from .numba_launches import simulate_numba, watch_numba_on_a_gpu
from .progress import progress_bar
from .stubs import PLACEHOLDER, NotSolved, cpp_module
from .surroundings import KERNELS, course_folder, course_lessons, docs_folder, is_strict, replaceable, under_nbgrader
from .timing import Timed, Timing, benchmark, duration, speed
from .traces import Trace, trace
