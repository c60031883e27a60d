"""Turns a launch of a `cuda.jit` kernel into the device's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NoReturn

from ...array_kinds import is_array
from ...compile import PythonKernel, built_for, chosen_signature, exception_behind
from ...compile.numba_linking import GRID_HANDLE
from ...device import Launch, announce, launch_of
from ...device.resources import check_grid
from ...errors import CompileError, KernelError, Refused
from ...findings import Finding, ShortError
from ...h100 import CAPABILITY, SMS
from ...limits import geometry
from ..advice import IN_NUMBA
from ..callers import users_line
from ..session import SESSION
from .allocation_counts import counting_variables
from .context import handle_of
from .placing import NOT_CONTIGUOUS, OnTheSimulator, outline_of

ERRORS = {"too many registers": "LAUNCH_OUT_OF_RESOURCES", "cooperative grid too large": "COOPERATIVE_LAUNCH_TOO_LARGE"}


def code_of(function: Any) -> PythonKernel:
    return vars(function).get("_for_gpusim") or vars(function).setdefault("_for_gpusim", PythonKernel(function))


class Overload:
    """A kernel for one signature, in the place of Numba's own. That is built only for whoever inspects this."""

    objectmode, entry_point = False, None

    def __init__(self, function: Any, types: tuple[Any, ...], **options: Any) -> None:
        if options.get("device"):
            raise RuntimeError("Cannot compile a device function as a kernel")
        self.code, self.argument_types = PythonKernel(function, options, types), tuple(types)
        self.signature = import_module("numba.cuda.types").void(*types)
        try:
            modules, *_ = self.code.lower(self.argument_types)
        except CompileError as error:
            raise _also(error, error.__context__) from None
        self.cooperative = any(GRID_HANDLE in module for module in modules)
        configuration = import_module("numba.cuda.launchconfig").current_launch_config()
        self.launch_config_sensitive = bool(configuration and configuration._is_kernel_launch_config_sensitive())

    @cached_property
    def _for_a_card(self) -> Any:
        return built_for(CAPABILITY, self.code.function, self.argument_types, self.code.options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("code", "_for_a_card", "_numba_type_"):
            raise AttributeError(name)
        return getattr(self._for_a_card, name)

    def bind(self) -> None:
        """The simulator loads it at its first launch."""
        config = import_module("numba.cuda").config
        if config.CUDA_NRT_STATS:
            self.code.storage |= counting_variables()
        if config.DUMP_ASSEMBLY:
            self._for_a_card.inspect_asm(None)  # which Numba prints as it builds it

    def launch(self, arguments: Sequence[Any], grid: Any, block: Any, stream: Any = 0, shared_bytes: int = 0) -> None:
        """Raises Refused."""
        code, handle, place = self.code, handle_of(stream), users_line()
        shape, names = geometry(grid, block, shared_bytes), code.parameter_names
        shape = replace(shape, is_cooperative=self.cooperative)
        if self.cooperative and shape.blocks > SMS:
            check_grid(shape, self.regs_per_thread, self.shared_mem_per_block)
        marshaller = OnTheSimulator(arguments, stream if handle else 0, code.options.get("extensions") or ())
        values = dict(zip(names, map(marshaller.value_of, names, self.argument_types, arguments), strict=True))
        options: Any = {"stream": SESSION.stream(handle), "place": place, "is_synchronous": False, "advice": IN_NUMBA}
        if failure := SESSION.launch(Launch(code, shape, values, **options)):
            try:
                SESSION.fail(failure := failure.placed(place))
            except KernelError as error:  # under debug=True, Numba raises the kernel's own exception
                raise (code.options.get("debug") and exception_behind(failure)) or error from None
        marshaller.finish()


def configure(usual: Callable[..., Any], function: Any, given: tuple[Any], named: Mapping[str, Any]) -> Any:
    """Stands round `kernel[grid, block]`."""
    try:
        return usual(*given)
    except (TypeError, ValueError) as error:
        try:
            if isinstance(sizes := given[0], tuple) and len(sizes) >= 2:
                geometry(sizes[0], sizes[1], 0)
        except Refused as refusal:
            _refuse(function, refusal, error)
            return lambda *arguments: None  # a listener has taken the finding
        raise


def call(usual: Callable[..., None], function: Any, given: tuple[Any, Any], named: Mapping[str, Any]) -> None:
    """Stands round a launch, of which Numba chooses the signature. It adds our words to Numba's refusals."""
    arguments, configuration = given
    code, numbas = code_of(function), None
    try:
        if len(arguments) != len(code.parameter_names):
            _check(code, configuration, arguments)
        if function.specialized:
            _check_the_signature(function, code, arguments)
        try:
            return usual(*given)
        except (Refused, KernelError):
            raise
        except Exception as error:
            numbas = error
            _check(code, configuration, arguments)
            raise
    except Refused as refusal:
        _refuse(function, refusal, numbas or _on_a_gpu(refusal))


def _on_a_gpu(refusal: Refused) -> Exception:
    """What Numba would raise."""
    from cuda.core._utils.cuda_utils import CUDAError

    if refusal.kind == "argument":
        return ValueError() if refusal.topic == NOT_CONTIGUOUS else TypeError()
    return CUDAError(f"CUDA_ERROR_{ERRORS.get(refusal.topic, 'INVALID_VALUE')}")  # type: ignore[no-any-return]


def _check(code: PythonKernel, configuration: Any, arguments: Sequence[Any]) -> None:
    """As gpulab checks a launch of its own. Raises Refused."""
    names = [*code.parameter_names, *["an argument"] * len(arguments)]
    sizes = configuration.griddim, configuration.blockdim, configuration.sharedmem
    if not code.options.get("extensions") or len(arguments) != len(code.parameter_names):
        launch_of(code, *sizes, list(map(outline_of, names, arguments)))


def _check_the_signature(function: Any, code: PythonKernel, arguments: Sequence[Any]) -> None:
    """With one signature Numba checks nothing, and a card would misread an array of another type. Raises Refused."""
    if not code.options.get("extensions"):
        [types] = function.signatures
        outlines = map(outline_of, code.parameter_names, arguments)
        chosen_signature(
            code.parameter_names, list(map(_with_the_sign_of, types, outlines)), [types], may_reorder=False
        )


def _with_the_sign_of(kind: Any, value: Any) -> Any:
    """Integers with a sign and without have the same bits, and programs count on that."""
    element: Any = getattr(kind, "dtype", None)
    is_alike = is_array(value) and value.dtype.kind in "iu" and hasattr(element, "signed")
    return value.view(str(element)) if is_alike and element.bitwidth == 8 * value.itemsize else value


def _refuse(function: Any, refusal: Refused, numbas: BaseException | None) -> None:
    code = code_of(function)
    finding = refusal.finding(code.name, code.site).advised(IN_NUMBA)

    def fail() -> NoReturn:
        try:
            SESSION.fail(Finding.at(users_line()(), finding.kind, finding.message, code.name))
        except KernelError as error:
            raise _also(error, numbas) from None

    announce("on_finding", finding, fail)


def _also(ours: ShortError, numbas: BaseException | None) -> ShortError:
    """Our error, which a program that is written for a GPU can also catch as Numba's, and search for Numba's words."""
    if numbas is None or isinstance(numbas, ShortError):
        numbas = getattr(numbas, "numbas", None)
    if numbas is None:
        return ours
    kinds: Any = type(ours), type(numbas)
    both: ShortError = Exception.__new__(_both_kinds(*kinds), *ours.args)
    vars(both).update(vars(numbas) | vars(ours), ours=ours, numbas=numbas)
    return both


@cache
def _both_kinds(ours: type, numbas: type) -> Any:
    methods = {
        "__module__": ours.__module__,
        "__str__": lambda both: (
            f"{both.ours}\n\nOn a GPU, Numba says:\n{both.numbas}" if str(both.numbas) else str(both.ours)
        ),
        "__reduce__": lambda both: both.ours.__reduce__(),
        "_render_traceback_": lambda both: both.ours._render_traceback_(),
    }
    return type(ours.__name__, (ours, numbas), methods)
