"""The compiled engine. It turns a kernel's PTX into machine code for this computer, which computes a large launch,
and finds the same faults in it as the interpreter would.

simulation                        whether a launch goes to the interpreter or to the engine
unoptimised                       a rehearsal, for the faults that the optimiser deletes
block_samples, sampling           the few blocks of a large launch that the interpreter counts
engine, chunks, loop_progress     running the grid on all cores, in short time slices, and stopping endless loops
records, reporter                 the shadows and marks beside the arrays, and the findings that come of them
frame_layout, frames              the memory of one running block, as the machine code and Python each see it
frame_templates                   what that starts with
rounds                            the machine code that starts blocks, and lets threads through barriers
barrier_table                     that which serves named barriers and mbarriers
access_log, race_search, stamps   the accesses that could race, the search among them, and what puts two in order
translation, yield_points         a kernel's control flow, and where a thread stops so that others can run
alias_sets, array_rows            the arrays that each memory instruction can reach
lowering, thread, garbage         the code of each instruction, and of its unwritten values
loads_and_stores, copy_queues     that of accesses, with span for their records and raw_memory for their bytes
barriers, tensor_cores            that of what threads do together
values, emitter, jit              NumPy's arithmetic, written down as LLVM's, and compiled
"""

from .block_samples import DISTANCES, BlockSample, sample_centre
from .jit import HostCode
from .sampling import trial, undone
from .simulation import Reach, reach, run_first_blocks, simulate
from .unoptimised import rehearse
