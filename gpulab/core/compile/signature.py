"""The C types of a kernel's parameters, and Python values converted to them.

PTX does not say what a pointer points to, so the compiler is asked: each type is described by a template as
a few integers, and these are read from the linker's name for an instance of that template.
"""

import numbers
import re
from typing import Any, NamedTuple

import numpy as np

from ..arrays import is_array
from ..errors import Refused

_SCALARS = {
    "b": ["bool"],
    "i": ["signed char", "short", "int", "long", "long long"],
    "u": ["unsigned char", "unsigned short", "unsigned", "unsigned long", "unsigned long long"],
    "f": ["float", "double"],
}
_VECTORS = [f"{scalar}{n}" for scalar in ("float", "int", "uint", "short", "uchar") for n in (2, 3, 4)] + ["double2"]
PROBE = (
    """
struct __half;
namespace gpulab_probe {
template <long long K, long long S> struct is { static const long long kind = K, size = S, row = 0, pointer = 0; };
template <class T> struct type : is<__is_enum(T) ? 'i' : 'V', sizeof(T)> {};
template <class T> struct type<const T> : type<T> {};
template <class T> struct type<volatile T> : type<T> {};
template <class T> struct element : type<T> {};
template <class T, size_t N> struct element<T[N]> : element<T> {
    static const long long row = N * (element<T>::row ? element<T>::row : 1);
};
template <class T> struct type<T*> : element<T> { static const long long pointer = 1; };
template <class T> struct type<const T*> : element<T> { static const long long pointer = 2; };
template <> struct type<void> : is<'V', 1> {};
template <> struct type<__half> : is<'f', 2> {};
"""
    + "".join(
        f"template <> struct type<{c}> : is<'{k}', sizeof({c})> {{}};\n" for k, cs in _SCALARS.items() for c in cs
    )
    + "".join(f"template <> struct element<{v}> : type<decltype({v}::x)> {{}};\n" for v in _VECTORS)
    + """
template <> struct type<char> : is<'i', 1> {};
template <> struct element<char> : is<'V', 1> {};
template <long long...> struct list {};
template <class... A> __device__ list<type<A>::pointer..., type<A>::kind..., type<A>::size..., type<A>::row...>
describe(void (*)(A...));
template <class T> __global__ void probe() {}
}
"""
)


def probe_expression(kernel: str) -> str:
    return f"&gpulab_probe::probe<decltype(gpulab_probe::describe(&{kernel}))>"


class Parameter(NamedTuple):
    name: str
    is_pointer: bool
    is_const: bool
    dtype: np.dtype  # void for a struct, and for pointers to which any bytes will do
    row: int  # the N of `float a[][N]`, or 0

    def convert(self, value: Any) -> Any:
        if self.is_pointer:
            return np.uint64(0) if value is None else self._array(value)
        if is_array(value) and value.ndim:
            raise self._refuse(f"takes one {self.dtype}, not an array. Are the arguments in the right order?")
        if isinstance(value, np.ndarray):
            value = value[()]
        if self.dtype.kind == "V":
            if not isinstance(value, np.void) or value.itemsize != self.dtype.itemsize:
                raise self._refuse(f"is a struct: pass a NumPy structured scalar of {self.dtype.itemsize} bytes.")
            return value
        accepted: Any = np.bool_ | (numbers.Real if self.dtype.kind == "f" else numbers.Integral)
        if not isinstance(value, accepted):
            advice = " In Python, / gives a float and // an int." if isinstance(value, float) else ""
            raise self._refuse(f"takes {self.dtype}, not {type(value).__name__}.{advice}")
        try:
            return self.dtype.type(float(value) if self.dtype.kind == "f" else int(value))
        except OverflowError:
            raise self._refuse(f"takes {self.dtype}, and {value} does not fit in it.") from None

    def _array(self, value: Any) -> Any:
        if not is_array(value):
            raise self._refuse(f"is a pointer and takes a NumPy or device array, not {type(value).__name__}.")
        held = np.empty(0, value.dtype).real.dtype  # a complex number is a float2 or double2
        same_bits = held.str.replace("u", "i") == self.dtype.str.replace("u", "i")
        if value.dtype.kind not in "biufcV" or (self.dtype.kind != "V" and not same_bits):
            raise self._refuse(
                f"points to {self.dtype}, but the array holds {value.dtype}, whose bytes would be misread. "
                f"Convert it with .astype(np.{self.dtype})."
            )
        if self.row and self.dtype.kind != "V" and value.ndim > 1 and np.prod(value.shape[1:]) != self.row:
            raise self._refuse(f"is declared with rows of {self.row}, but the array has shape {value.shape}.")
        return value

    def _refuse(self, problem: str) -> Refused:
        return Refused("argument", f"The parameter {self.name} {problem}")


def parameters(lowered_probe: str, declaration: str) -> list[Parameter]:
    """`declaration` is the text between the kernel's parentheses; it gives the names."""
    columns = np.array(re.findall(r"Lx(\d+)E", lowered_probe), int).reshape(4, -1).T.tolist()
    names = re.findall(r"(\w+)\s*\)?\s*(?:=[^,]*)?(?:,|$)", re.sub(r"\[.*?\]|<.*?>", "", declaration.strip()))
    if len(set(names)) != len(columns):
        names = [f"#{position + 1}" for position in range(len(columns))]
    return [
        Parameter(name, pointer > 0, pointer == 2, np.dtype(f"{chr(kind)}{size}"), row)
        for name, (pointer, kind, size, row) in zip(names, columns, strict=True)
    ]
