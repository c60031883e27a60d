"""The compiled engine. It turns a kernel's PTX into machine code for this computer, which computes a large launch.

values, code     NumPy's arithmetic, written down as LLVM's
layout, frames   the memory of one running block, as the machine code and Python each see it
yields           where a thread stops so that others can run, and which registers it keeps
translation      a kernel's control flow, for one thread at a time and for a group of them as one vector
opcodes          the code of each instruction, which accesses, spans, warps and tensor write for a thread
rounds           the machine code that starts blocks, and lets threads through barriers
shares, engine   Python's part: running the blocks in short slices, on all cores, and stopping endless loops
"""

from .block_samples import DISTANCES, BlockSample, sample_centre
from .sampling import rehearse, trial, undone
from .simulation import reach, simulate
