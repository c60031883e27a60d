"""What Python code takes from its globals, which Numba freezes when it compiles that code."""

import dis
import inspect
from functools import lru_cache
from types import CodeType


@lru_cache(maxsize=1024)
def names_read(code: CodeType) -> frozenset[str]:
    """The global names that the code takes from elsewhere."""
    codes, read, written = [code], set(), set()
    for each in codes:
        codes += filter(inspect.iscode, each.co_consts)
        for step in dis.get_instructions(each):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(step.argval)
            elif step.opname in ("STORE_GLOBAL", "STORE_NAME"):
                written.add(step.argval)
    return frozenset(read - written)
