"""Each routine's description, which checks a call's arguments and can compute it."""

import math
import numbers
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...array_kinds import View, address, is_array, is_contiguous, is_cupy, peek
from ..work import Direction, Work
from .constants import COMPUTE_32F_FAST_16F, MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, TF32_TENSOR_OP_MATH
from .contract import Call, CublasError, ElementLayout, Operand, Settings, integer, is_integer, short
from .formats import FORMATS

Host = Callable[[Call], None]
ROUTINES: dict[str, "Routine"] = {}
ONE = ElementLayout((1,), (1,), "scalars")
FACTORS = ("alpha", "beta", "cosine", "sine")
SCALARS = (*FACTORS, "result")  # what the pointer mode is about
LIMITED_BY_ARITHMETIC = re.compile("gemm|matmul|symm|hemm|syr2?k|her2?k|trmm|trsm|getr|matinv|geqrf|gels")
_S_D_C_Z = (np.float32, np.float64, np.complex64, np.complex128)


def scalar(dtype: Callable[[Call], Any] = lambda call: call.dtype, written: bool = False) -> Operand:
    return Operand(lambda call: ONE, written, dtype=dtype)


def family(stem: str, letters: str = "sdcz") -> str:
    """The names of a routine in these types, as `routine` takes them."""
    return " ".join(letter + stem if letter in letters else "-" for letter in "sdcz")


def for_each(host: Host, names: str) -> Host:
    """The work of a batched routine, in which the operands with these one-letter names are batches."""

    def batch(call: Call) -> None:
        for arrays in zip(*(getattr(call, name) for name in names), strict=True):
            host(Call(**vars(call) | dict(zip(names, arrays, strict=True))))

    batch.__doc__ = f"For each of a batch: {host.__doc__}"
    return batch


def routine(
    names: str,
    parameters: str,
    *,
    signed: str = "",
    rule: Host = lambda call: None,
    fixed: Mapping[str, Any] | None = None,
    **operands: Operand,
) -> Callable[[Host], Host]:
    """Describes the routines of one family, named in the order S, D, C, Z, with - for a type that it lacks.

    The decorated function does the work when there is no GPU, on NumPy views. `signed` names the integers that may be
    negative, and `rule` raises for what else is illegal. `fixed` has the arguments that the name implies.
    """

    def register(host: Host) -> Host:
        order = parameters.split(", ")
        pointers = {name: scalar() for name in SCALARS if name in order} | operands
        for name, dtype in zip(names.split(), _S_D_C_Z, strict=False):
            if name != "-":
                ROUTINES[name] = Routine(
                    name, order, np.dtype(dtype), pointers, signed.split(), rule, host, fixed or {}
                )
        return host

    return register


@dataclass
class Routine:
    name: str
    parameters: list[str]
    dtype: np.dtype
    operands: dict[str, Operand]
    signed: list[str]
    rule: Host
    host: Host
    fixed: Mapping[str, Any]

    def in_mode(self, settings: Settings | None) -> "Routine":
        """With each operand where the handle's pointer mode puts it."""
        moved = {
            name: operand._replace(on_host=True) for name, operand in self.operands.items() if operand.follows_mode
        }
        is_same = not moved or (settings and settings.has_scalars_on_device)
        return self if is_same else replace(self, operands=self.operands | moved)

    def checked(self, given: dict[str, Any], settings: Settings | None, **options: Any) -> "BlasCall":
        """`given` leaves out the handle, whose `settings` a copy does not have. `options` are those of any work."""
        for name in given:
            if name not in self.operands and is_integer(name):
                given[name] = integer(name, given[name], self.signed)
        call = Call(**given, **self.fixed, dtype=self.dtype)
        self.rule(call)
        on_device = settings is not None and settings.has_scalars_on_device
        layouts = {name: operand.layout(call) for name, operand in self.operands.items()}
        on_host: dict[str, Any] = {}
        on_card: dict[str, Any] = {}
        for name, operand in self.operands.items():
            if name in SCALARS and given[name] is None and operand.optional(call):
                continue
            if name in SCALARS and not on_device:
                on_host[name] = _host_scalar(name, given[name], operand.dtype(call))
            elif name in SCALARS and not is_array(given[name]):
                raise CublasError(
                    f"The handle is in POINTER_MODE_DEVICE, so {name} must be a device array, not {short(given[name])}."
                )
            elif getattr(call, name) is not None or (layouts[name].span and not operand.optional(call)):
                for part, array in _parts(name, operand, call):
                    operand.check(part, array, call, layouts[name])
                    (on_host if operand.on_host else on_card)[part] = as_memory(array)
        self._keep_apart(on_card, layouts)
        read_only = {part for part in on_card if not self.operands[part.partition("[")[0]].written}
        stream = settings.stream if settings else given.get("stream") or 0
        return BlasCall(self, settings, given, call, layouts, on_host, on_card, read_only, stream=stream, **options)

    def _keep_apart(self, arrays: dict[str, Any], layouts: dict[str, ElementLayout]) -> None:
        for name, operand in self.operands.items():
            if operand.pointers and operand.written:
                starts = Counter(address(array) for part, array in arrays.items() if "[" in part)
                if layouts[name].span and any(starts[address(array)] > 1 for array in batch_of(name, arrays)):
                    raise CublasError(f"Each array of {name} is written, so it may appear only once in the call.")
            for other in sorted(arrays.keys() & operand.apart.split()) if name in arrays else ():
                distance = (address(arrays[other]) - address(arrays[name])) // arrays[name].itemsize
                same_type = arrays[other].dtype == arrays[name].dtype
                if same_type and (distance or not operand.in_place) and layouts[name].meets(layouts[other], distance):
                    raise CublasError(f"{name} overlaps {other}, which would be overwritten while it is read.")


@dataclass(eq=False)
class BlasCall(Work):
    """A call that has met the contract."""

    routine: Routine
    settings: Settings | None
    given: dict[str, Any]
    call: Call
    layouts: dict[str, ElementLayout]
    on_host: dict[str, np.ndarray]
    arrays: dict[str, Any]  # those that belong in device memory
    read_only: set[str]

    @property
    def name(self) -> str:
        return self.routine.name

    @property
    def result(self) -> Any:
        """Once it has run, the number that it gives to the host, if any."""
        return self.on_host["result"][0].item() if "result" in self.on_host else None

    @property
    def direction(self) -> Direction:
        if self.settings:
            return "on the device"
        return "to the device" if self.name.startswith("set") else "to the host"

    @property
    def nbytes(self) -> int:
        """Those that it uses of its arrays on the device."""
        return self._bytes_of(self.arrays)

    def host_bytes(self, written: bool) -> int:
        """Those of its arrays and results on the host that it writes, or else reads."""
        names = self.on_host.keys() - {*FACTORS, "info"}
        return self._bytes_of({n: self.on_host[n] for n in names if self.routine.operands[n].written == written})

    def _bytes_of(self, arrays: dict[str, Any]) -> int:
        return sum(a.itemsize * math.prod(self.layouts[name.partition("[")[0]].shape) for name, a in arrays.items())

    @property
    def product(self) -> tuple[str, tuple[int, int, int, int]] | None:
        """If it is a real matrix product at full precision: its type; and M, N, K and how many products."""
        if not re.search("gemm|matmul", self.name) or not self.settings:
            return None
        call, dtype = self.call, np.dtype(self.routine.operands["a"].dtype(self.call)).name
        dtype = dtype.replace("uint16", "float16")  # bfloat16, which is as fast
        math_mode = self.settings.modes.get("math_mode", 0) & ~MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        is_tf32 = math_mode == TF32_TENSOR_OP_MATH or getattr(call, "compute_type", 0) >= COMPUTE_32F_FAST_16F
        if not dtype.startswith("float") or (dtype == "float32" and is_tf32):
            return None
        return dtype, (call.m, call.n, call.k, getattr(call, "batch_count", getattr(call, "batch_size", 1)))

    def elements_used(self, name: str, flat: np.ndarray) -> np.ndarray:
        return self.layouts[name.partition("[")[0]].view(flat)

    def operand(self, name: str) -> Operand:
        return self.routine.operands[name.partition("[")[0]]

    def is_read(self, name: str) -> bool:
        """Whether the result depends on what this array holds now."""
        if (operand := self.operand(name)).written and not operand.updated:
            return False
        factor = self.on_host.get(operand.factor, self.arrays.get(operand.factor))
        return factor is None or bool(peek(factor).flat[0])

    def with_scipy(self, placed: Mapping[str, np.ndarray]) -> None:
        """The routine sees each array in a type that BLAS has, and its results are rounded afterwards."""
        call, arrays, narrow = Call(**vars(self.call)), {**self.on_host, **placed}, []

        def wide(operand: Operand, view: np.ndarray) -> np.ndarray:
            if not operand.type_code:
                return view
            kind = FORMATS[getattr(call, operand.type_code)]
            if (values := kind.widened(view)) is not view and operand.written:
                narrow.append((view, kind.rounded, values))
            return values

        with np.errstate(all="ignore"):
            for name, layout in self.layouts.items():
                if (operand := self.routine.operands[name]).pointers:
                    setattr(call, name, [wide(operand, layout.view(array)) for array in batch_of(name, arrays)])
                elif name in arrays or not layout.span:
                    view = wide(operand, layout.view(arrays.get(name, np.empty(0, operand.dtype(call)))))
                    setattr(call, name, view[0] if name in FACTORS else view)
            self.routine.host(call)
            for view, rounded, values in narrow:
                view[...] = rounded(values)


def _host_scalar(name: str, value: Any, dtype: Any) -> np.ndarray:
    if isinstance(value, float) and abs(value) < 1e4 and name != "result" and dtype != np.int32:  # the usual case
        return np.array([value], dtype)
    mode = " To keep it on the device, use a handle in POINTER_MODE_DEVICE." * is_array(value)
    if name == "result":
        if value is not None:
            raise CublasError(f"In POINTER_MODE_HOST the result is returned, so leave out that argument.{mode}")
        return np.zeros(1, dtype)
    kind, words = {"i": (numbers.Integral, "whole "), "c": (numbers.Complex, "")}.get(
        np.dtype(dtype).kind, (numbers.Real, "real " * isinstance(value, numbers.Complex))
    )
    if not isinstance(value, kind):
        raise CublasError(f"{name} must be a {words}number, not {short(value)}.{mode}")
    try:
        with np.errstate(over="raise"):
            return np.array([value], dtype)
    except (OverflowError, FloatingPointError):
        raise CublasError(f"{name} is {short(value)}, which does not fit in {np.dtype(dtype)}.") from None


def _parts(name: str, operand: Operand, call: Call) -> Iterator[tuple[str, Any]]:
    """An operand's one array, or those of a batch, each with the name to blame."""
    value = getattr(call, name)
    if not operand.pointers:
        yield name, value
        return
    if not (isinstance(value, list | tuple) or (is_array(value) and value.ndim == 3)):
        raise CublasError(f"{name} stands for an array of pointers: pass a list of arrays, such as [{name}].")
    if len(value) < call.batch_size:
        raise CublasError(f"{name} holds {len(value)} matrices, but batch_size is {call.batch_size}.")
    yield from ((f"{name}[{number}]", value[number]) for number in range(call.batch_size))


def batch_of(name: str, arrays: dict[str, Any]) -> list[Any]:
    return [array for part, array in arrays.items() if part.startswith(f"{name}[")]


def as_memory(array: Any) -> Any:
    """The elements in the order that a pointer would see them."""
    if isinstance(array, np.ndarray):
        return array.ravel("A")
    if isinstance(array, View) and not is_contiguous(array):
        return View(array.owner, array.allocation, array.contents.T)
    return array.T if is_cupy(array) and not array.flags.c_contiguous else array


def blas(name: str, call: Call) -> Any:
    """SciPy's BLAS routine for the call's type."""
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, dtype=call.dtype)
