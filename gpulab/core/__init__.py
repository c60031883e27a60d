"""Kernels, arrays, devices, traces, errors and timing: what everything above the simulator stands on."""

from .arrays import allocate, empty, to_device, zeros
from .backends import (
    SIMULATOR,
    BlasCall,
    Estimator,
    Launch,
    Simulator,
    backend,
    device,
    launcher,
    parameters_of,
    simulating,
    using,
)
from .comparison import Comparison, compare, within
from .devices import find_gpu
from .estimates import Estimate, a_card, estimate, estimate_in, roughly
from .kernels import Kernel, kernel
from .numba_launches import host_bytes, kernel_for, placed_as_numba_does, show_copies_to_estimates, watch_numba_on_a_gpu
from .progress import progress_bar
from .surroundings import (
    KERNELS,
    PACKAGES,
    course_folder,
    course_lessons,
    docs_folder,
    is_being_marked,
    is_our_file,
    is_strict,
    under_nbgrader,
)
from .timing import Timed, Timing, benchmark, duration, speed
from .traces import Trace, current_trace, trace, tracing
