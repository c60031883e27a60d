"""The array that `Kernel.variable` gives: one that can also be filled from a device array, or from a 2D one."""

from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from gpusim.array_kinds import is_array, is_cupy, overlap, peek
from gpusim.compile import Code, CppKernel, CppModule
from gpusim.device import Copy, announce
from gpusim.frontends.cupy import SimArray, SimVariable, fitted, is_same_but_flat

from .backends import SIMULATOR, Backend, backend

# The variables that the host has reached on a GPU, each with that GPU and the bytes that the simulator last took.
_on_gpu: WeakKeyDictionary[CppModule, dict[str, tuple[Backend, bytes]]] = WeakKeyDictionary()


def variable_of(code: Code, name: str, dtype: DTypeLike) -> Any:
    array = backend().variable(code, name).view(dtype)
    if isinstance(array, SimArray):
        follow_the_gpu(code)  # now, or the launch would undo what the host is about to set
        return SimVariable.over(array)
    if isinstance(code, CppKernel):
        _on_gpu.setdefault(code.module, {})[name] = backend(), b""
    return _gpu_variable()(array.shape, array.dtype, array.data)


def follow_the_gpu(code: Code) -> None:
    """The simulator has its own copy of each variable. A trace takes the GPU's values, and a check takes new ones."""
    known = _on_gpu.get(code.module, {}) if isinstance(code, CppKernel) else {}
    for name, (gpu, taken) in list(known.items()):
        values = gpu.variable(code, name).get()
        if values.tobytes() != taken or not backend().can_trace:
            peek(SIMULATOR.variable(code, name))[:], known[name] = values, (gpu, values.tobytes())


@cache
def _gpu_variable() -> type:
    """Made when it is first needed, since CuPy may not be installed."""
    import cupy

    class GpuVariable(cupy.ndarray):  # type: ignore[misc]
        def set(self, arr: Any, stream: Any = None) -> None:
            """The parameters have CuPy's names."""
            values = peek(arr) if isinstance(arr, SimArray) else arr  # a check starts on the simulator
            values = fitted(values, self) if is_array(values) else values
            if not is_cupy(values):
                super().set(values, stream)
            else:
                with stream or nullcontext():
                    announce("on_copy", Copy(self, values), partial(super().__setitem__, ..., values))

        def __setitem__(self, index: Any, values: Any) -> None:
            values = peek(values) if isinstance(values, SimArray) else values
            if isinstance(values, np.ndarray | list | tuple):
                values = np.asarray(values, self.dtype)
            if not is_array(values):
                return super().__setitem__(index, values)
            target = self[index]
            if is_same_but_flat(values.shape, target.shape):
                values = values.reshape(target.shape)
            is_plain_copy = (values.shape, values.dtype) == (target.shape, target.dtype)
            if is_plain_copy and target.flags.c_contiguous and overlap(self, target):
                return target.set(values)  # which an estimate can see
            return super().__setitem__(index, cupy.asarray(values))

    return GpuVariable
