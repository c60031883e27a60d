"""The compiled engine. It turns a kernel's PTX into machine code for this computer, which computes a large launch.

simulation                    whether a launch goes to the interpreter or to the engine
block_samples, sampling       the few blocks of a large launch that the interpreter runs
engine, chunks                running the grid on all cores, in short time slices, and stopping endless loops
frame_layout, frames          the memory of one running block, as the machine code and Python each see it
rounds                        the machine code that starts blocks, and lets threads through barriers
translation, yield_points     a kernel's control flow, and where a thread stops so that others can run
alias_sets                    the arrays that each memory instruction can reach
lowering, thread              the code of each instruction, with the next two lines for the harder ones
loads_and_stores, raw_memory  accesses and their checks
barriers, tensor_cores        what threads do together
values, emitter, jit          NumPy's arithmetic, written down as LLVM's, and compiled
"""

from .block_samples import DISTANCES, BlockSample, sample_centre
from .sampling import rehearse, trial, undone
from .simulation import reach, simulate
