"""The compiled engine. It turns a kernel's PTX into machine code for this computer, which computes a large launch.

values, code     NumPy's arithmetic, written down as LLVM's
layout, frames   the memory of one running block, as the machine code and Python each see it
pauses           where a thread stops so that others can run, and which registers it keeps
thread           the code of one thread, for which accesses, warps and tensor write their instructions
rounds           the machine code that starts blocks, and lets threads through barriers
shares, engine   Python's part: running the blocks in short slices, on all cores, and stopping endless loops
"""

from .engine import Engine
from .frames import Snapshot
from .translation import Lacks

__all__ = ["Engine", "Lacks", "Snapshot"]
