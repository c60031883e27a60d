"""The heap from which a kernel's malloc and new take memory. All the modules of a device share it, and its limits."""

from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from ..heap import Allocation, Heap
from ..ptx import ACCOUNT, ACCOUNT_FIELDS, USUAL_HEAP_BYTES, USUAL_STACK_BYTES

LIMIT, FAILURES = map(ACCOUNT_FIELDS.index, ("limit", "failures"))
STACK_SIZE, PRINTF_BYTES, HEAP_SIZE, PENDING_LAUNCHES = 0, 1, 2, 4  # cudaLimit
USUAL_LIMITS = {STACK_SIZE: USUAL_STACK_BYTES, PRINTF_BYTES: 8_650_752, PENDING_LAUNCHES: 2048}


class KernelHeap:
    def __init__(self) -> None:
        # The driver's variables. They are large, so they last only while a module that uses them does.
        self.variables: WeakValueDictionary[str, Allocation] = WeakValueDictionary()
        self.limit = USUAL_HEAP_BYTES
        self.other_limits: dict[int, int] = {}  # those that a program has set, by cudaLimit
        self.is_in_use = False  # once it is, its size is fixed

    def limit_on(self, what: int) -> int:
        return self.limit if what == HEAP_SIZE else self.other_limits.get(what, USUAL_LIMITS.get(what, 0))

    def use(self) -> None:
        """Comes before each launch of a kernel that calls malloc or free."""
        self.variables[ACCOUNT].view(np.dtype(np.uint64))[LIMIT], self.is_in_use = self.limit, True

    @property
    def has_run_out(self) -> bool:
        account = self.variables.get(ACCOUNT)
        return bool(account and account.view(np.dtype(np.uint64))[FAILURES])

    def reset(self) -> list[Allocation]:
        """Returns the allocations that it has changed."""
        self.limit, self.is_in_use = USUAL_HEAP_BYTES, False
        self.other_limits.clear()
        for allocation in (changed := list(self.variables.values())):
            allocation.data[:] = 0
        return changed


_heaps: WeakKeyDictionary[Heap, KernelHeap] = WeakKeyDictionary()


def kernel_heap_in(heap: Heap) -> KernelHeap:
    return _heaps.setdefault(heap, KernelHeap())
