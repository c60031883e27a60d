"""Makes public routines from a description: check the arguments, place the arrays, and call either side."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from gpusim.array_kinds import address, is_array, is_cupy
from gpusim.errors import Refused
from gpusim.events import note

from ..core import backend
from .constants import (
    COMPUTE_32F_FAST_16F,
    MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
    POINTER_MODE_DEVICE,
    TF32_TENSOR_OP_MATH,
)
from .contract import Call, CublasError, Layout, Operand, integer, short
from .fast_call import FACTORS, NUMBERS, CallShortcut, form_of
from .handle import Handle, as_stream, handle_with, library, opened

Host = Callable[[Call], None]
ROUTINES: dict[str, Callable[..., Any]] = {}
DESCRIPTIONS: dict[str, "_Routine"] = {}
ONE = Layout((1,), (1,), "scalars")
SCALARS = ("alpha", "beta", "result")  # what the pointer mode is about
_S_D_C_Z = (np.float32, np.float64, np.complex64, np.complex128)


def scalar(dtype: Callable[[Call], Any] = lambda call: call.dtype, written: bool = False) -> Operand:
    return Operand(lambda call: ONE, written, dtype=dtype)


def routine(
    names: str, parameters: str, *, signed: str = "", rule: Host = lambda call: None, **operands: Operand
) -> Callable[[Host], Host]:
    """Describes the routines of one family, named in the order S, D, C, Z, with - for a type that it lacks.

    The decorated function does the work when there is no GPU, on NumPy views. `signed` names the integers that may be
    negative, and `rule` raises for what else is illegal.
    """

    def register(host: Host) -> Host:
        order = parameters.split(", ")
        pointers = {name: scalar() for name in SCALARS if name in order} | operands
        for name, dtype in zip(names.split(), _S_D_C_Z, strict=False):
            if name != "-":
                DESCRIPTIONS[name] = _Routine(name, np.dtype(dtype), pointers, signed.split(), rule, host)
                ROUTINES[name] = _public(DESCRIPTIONS[name], order)
        return host

    return register


def _public(described: "_Routine", order: list[str]) -> Callable[..., Any]:
    defaults = {name: None if name == "result" else Parameter.empty for name in order}
    signature = Signature([Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in defaults.items()])

    def function(*arguments: Any, **named: Any) -> Any:
        if not named and order[-1] == "result" and len(arguments) == len(order) - 1:
            arguments = (*arguments, None)
        if named or len(arguments) != len(order):  # binding takes longer than a small product does
            try:
                bound = signature.bind(*arguments, **named)
            except TypeError as error:
                raise TypeError(f"{described.name}{signature}: {error}.") from None
            bound.apply_defaults()
            arguments = bound.args
        key, handle = None, arguments[0]
        if type(handle) is Handle and handle._open and (shortcuts := backend().shortcuts):
            key = described.name, handle._modes.get("pointer_mode"), form_of(arguments, shortcuts.array_type)
            if (shortcut := shortcuts.find(key)) and (outcome := shortcut(handle, arguments[1:])):
                return outcome[0]
        return described.run(dict(zip(order, arguments, strict=True)), key)

    function.__name__ = function.__qualname__ = described.name
    function.__doc__, function.__module__ = described.host.__doc__, __package__
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


@dataclass
class _Routine:
    name: str
    dtype: np.dtype
    operands: dict[str, Operand]
    signed: list[str]
    rule: Host
    host: Host

    def run(self, given: dict[str, Any], key: Hashable = None) -> Any:
        """With a `key`, a shortcut for the call is remembered under it, if it can have one."""
        handle = opened(given.pop("handle")) if "handle" in given else None
        stream = handle._stream if handle else as_stream(given.get("stream"))
        for name in given:
            if name not in self.operands and name != "stream":
                given[name] = integer(name, given[name], self.signed)
        call = Call(**given, dtype=self.dtype)
        with backend().in_stream(stream):
            self.rule(call)
        on_device = handle is not None and handle._modes.get("pointer_mode") == POINTER_MODE_DEVICE
        layouts = {name: operand.layout(call) for name, operand in self.operands.items()}
        on_host: dict[str, Any] = {}
        on_card: dict[str, Any] = {}
        for name, operand in self.operands.items():
            if name in SCALARS and not on_device:
                on_host[name] = _host_scalar(name, given[name], operand.dtype(call))
            elif name in SCALARS and not is_array(given[name]):
                raise CublasError(
                    f"The handle is in POINTER_MODE_DEVICE, so {name} must be a device array, not {short(given[name])}."
                )
            elif getattr(call, name) is not None or (layouts[name].span and not operand.optional(call)):
                for part, array in _parts(name, operand, call):
                    operand.check(part, array, call, layouts[name])
                    (on_host if operand.on_host else on_card)[part] = _memory(array)
        self._keep_apart(on_card, layouts)

        note("cublas_calls", handle is not None)
        read_only = {part for part in on_card if not self.operands[part.partition("[")[0]].written}
        try:
            backend().run_blas(
                _Checked(self.name, self, handle, stream, given, call, layouts, on_host, on_card, read_only)
            )
        except Refused as refusal:
            raise CublasError(str(refusal)) from None
        for name, array in on_host.items():
            if name not in ("alpha", "beta", "info"):
                way = "bytes_to_host" if self.operands[name].written else "bytes_to_device"
                note(way, array.itemsize * math.prod(layouts[name].shape))
        if key and (shortcuts := backend().shortcuts) and self._can_have_shortcut(given, on_host):
            shortcuts.remember(key, CallShortcut(self.name, given, self.operands, on_host))
        return on_host["result"][0].item() if "result" in on_host else None

    def _can_have_shortcut(self, given: dict[str, Any], on_host: dict[str, Any]) -> bool:
        """Whether each operand is one array on the card, or a scalar that the call's form or a shortcut can carry."""
        return all(
            name in SCALARS and isinstance(given[name], (*FACTORS, *NUMBERS, type(None)))
            if name in on_host
            else is_cupy(given[name]) and backend().holds(_memory(given[name])) and not operand.pointers
            for name, operand in self.operands.items()
        )

    def _keep_apart(self, arrays: dict[str, Any], layouts: dict[str, Layout]) -> None:
        for name, operand in self.operands.items():
            if operand.pointers and operand.written:
                starts = Counter(address(array) for part, array in arrays.items() if "[" in part)
                if layouts[name].span and any(starts[address(array)] > 1 for array in _batch(name, arrays)):
                    raise CublasError(f"Each array of {name} is written, so it may appear only once in the call.")
            for other in arrays.keys() & operand.apart.split() if name in arrays else ():
                distance = (address(arrays[other]) - address(arrays[name])) // arrays[name].itemsize
                same_type = arrays[other].dtype == arrays[name].dtype
                if same_type and (distance or not operand.in_place) and layouts[name].meets(layouts[other], distance):
                    raise CublasError(f"{name} overlaps {other}, which would be overwritten while it is read.")


@dataclass
class _Checked:
    """A call that has met the contract, for a backend to run."""

    name: str
    routine: _Routine
    handle: Handle | None
    stream: Any
    given: dict[str, Any]
    call: Call
    layouts: dict[str, Layout]
    on_host: dict[str, np.ndarray]
    arrays: dict[str, Any]
    read_only: set[str]

    @property
    def as_given(self) -> dict[str, Any]:
        return self.given | ({"handle": list(self.handle._modes.items())} if self.handle else {})

    @property
    def product(self) -> tuple[str, tuple[int, int, int, int]] | None:
        if "gemm" not in self.name or not self.handle:
            return None
        call, dtype = self.call, np.dtype(self.routine.operands["a"].dtype(self.call)).name
        dtype = dtype.replace("uint16", "float16")  # bfloat16, which is as fast
        math_mode = self.handle._modes.get("math_mode", 0) & ~MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        is_tf32 = math_mode == TF32_TENSOR_OP_MATH or self.given.get("compute_type", 0) >= COMPUTE_32F_FAST_16F
        if not dtype.startswith("float") or (dtype == "float32" and is_tf32):
            return None
        return dtype, (call.m, call.n, call.k, self.given.get("batch_count", 1))

    @property
    def bytes_copied(self) -> int | None:
        return None if self.handle else self.call.elem_size * math.prod(next(iter(self.layouts.values())).shape)

    def elements_used(self, name: str, flat: np.ndarray) -> np.ndarray:
        return self.layouts[name.partition("[")[0]].view(flat)

    def with_cublas(self, placed: Mapping[str, Any]) -> None:
        import cupy

        handle, given, arrays, operands = self.handle, self.given, {**self.on_host, **placed}, self.routine.operands
        stream, values = cupy.cuda.get_current_stream(), []
        for name, value in given.items():
            if name in operands:
                if operands[name].pointers:
                    arrays[name] = cupy.asarray([address(a) for a in _batch(name, arrays)], np.uint64)
                value = address(arrays[name]) if name in arrays else 0
            values.append(stream.ptr if name == "stream" else value)
        if handle:
            return handle._call(self.name, *values)
        if "stream" not in given:  # a plain copy uses the null stream, which does not wait for every other
            stream.synchronize()
        library(self.name, *values)
        if "stream" not in given:
            cupy.cuda.Stream.null.synchronize()

    def with_scipy(self, placed: Mapping[str, np.ndarray]) -> None:
        call, arrays = self.call, {**self.on_host, **placed}
        for name, layout in self.layouts.items():
            if self.routine.operands[name].pointers:
                setattr(call, name, [layout.view(array) for array in _batch(name, arrays)])
            elif name in ("alpha", "beta"):
                setattr(call, name, arrays[name][0])
            elif name in arrays or not layout.span:
                setattr(call, name, layout.view(arrays.get(name, np.empty(0, call.dtype))))
        with np.errstate(all="ignore"):
            self.routine.host(call)


def call_as_given(name: str, arguments: dict[str, Any]) -> Any:
    """Repeats a call from what the recorder kept of it."""
    handle = {"handle": handle_with(arguments["handle"])} if "handle" in arguments else {}
    return ROUTINES[name](**arguments | handle)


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


def _batch(name: str, arrays: dict[str, Any]) -> list[Any]:
    return [array for part, array in arrays.items() if part.startswith(f"{name}[")]


def _memory(array: Any) -> Any:
    """The elements in the order that a pointer would see them."""
    if isinstance(array, np.ndarray):
        return array.ravel("A")
    return array.T if is_cupy(array) and not array.flags.c_contiguous else array


def blas(name: str, call: Call) -> Any:
    """SciPy's BLAS routine for the call's type."""
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, dtype=call.dtype)
