"""Lets the simulator see each index of a Numba matrix.

`a[0, 12]` on 4 columns has the address of `a[3, 0]`, so an address alone cannot show the fault. In the
unoptimised build, every such index also leaves a comment in the PTX, which the simulator reads.
"""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ...sim import AXIS_COMMENT


def marking_indices(kernel_name: str) -> AbstractContextManager[Any]:
    from llvmlite import ir
    from numba import types
    from numba.cuda.np import arrayobj

    index_normally, word = arrayobj.basic_indexing, ir.IntType(64)

    def index(context: Any, builder: Any, kind: Any, array: Any, kinds: Any, indices: Any, **options: Any) -> Any:
        # Not in device functions: Numba keeps their code, and would use it for the optimised build too.
        if kind.ndim > 1 and kernel_name in builder.function.name and all(isinstance(k, types.Integer) for k in kinds):
            for axis, (index_kind, value) in enumerate(zip(kinds, indices, strict=True)):
                position = context.cast(builder, value, index_kind, types.int64)
                operands = [builder.ptrtoint(array.data, word), position, builder.extract_value(array.shape, axis)]
                signature = ir.FunctionType(ir.VoidType(), [word] * 3)
                builder.asm(signature, f"{AXIS_COMMENT} $0, $1, $2, {axis};", "l,l,l", operands, side_effect=True)
        return index_normally(context, builder, kind, array, kinds, indices, **options)

    return patch.object(arrayobj, "basic_indexing", index)
