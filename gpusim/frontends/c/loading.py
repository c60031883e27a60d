"""The calls that load modules and libraries, and find their kernels and variables. A library needs no context."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ...ptx import source_name
from ..built_kernels import BuiltKernel, FatBinary
from .calls import CPointer, Failure, serves
from .contexts import without_an_owner
from .images import image_at, is_text, path_at, ptx_of
from .kernel_sources import sources_of
from .linking import JitOptions, assemble_as_asked, readable
from .modules import joined
from .state import Runtime
from .twins import OurVariable, call_twin

MANAGED = re.compile(r"\.attribute\(\.managed\)[^;=\[]*?([\w$]+)\s*[;=\[]")
MANGLED = (
    'C++ has changed its name to {}. Declare it extern "C", or pass that name, which NVRTC gives through '
    "nvrtcAddNameExpression and nvrtcGetLoweredName."
)
UNLOADED = " That unloaded its module."


@dataclass(eq=False)
class LoadedModule:
    code: FatBinary
    is_a_library: bool
    functions: dict[str, int] = field(default_factory=dict)  # their handles, by name


def _load(runtime: Runtime, out: CPointer, image: bytes, options: JitOptions, path: Path | None = None) -> None:
    texts = ptx_of(image)
    if is_text(image):
        if not re.search(r"\.version\s", texts[0]):
            problem = "This is neither PTX, nor a cubin, nor a fat binary."
            cure = " CUDA C++ must be compiled first, by NVRTC or nvcc." * ("__global__" in texts[0])
            cure += " For the name of a file, call cuModuleLoad." * texts[0].endswith((".ptx", "bin"))
            raise Failure("cudaErrorInvalidKernelImage", problem + cure)
        assemble_as_asked(runtime, texts[0], options)
    parts, sources = [readable(runtime, text, options, path) for text in texts], sources_of(runtime)
    code = FatBinary(joined(parts), sources.locate, sources.lines_of)
    code.described_in = parts
    module = LoadedModule(code, "Library" in runtime.call.name)
    runtime.modules[handle := _new_handle(runtime, module, module)] = code
    for name in (name for part in parts for name in MANAGED.findall(part) if name not in code.storage):
        call_twin("__cudaRegisterManagedVar", runtime, handle, OurVariable(), runtime.process.lasting(name.encode()))
    out.set(handle)


def _new_handle(runtime: Runtime, module: LoadedModule, thing: object) -> int:
    handle = runtime.new_handle(thing)
    if module.is_a_library:
        without_an_owner(runtime, handle)
    return handle


@serves("cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")
def load_module(runtime: Runtime, out: CPointer, image: int, count: int = 0, keys: int = 0, values: int = 0) -> None:
    _load(runtime, out, image_at(runtime, image), JitOptions(runtime, count, keys, values))


@serves("cuLibraryLoadData", "cudaLibraryLoadData")
def load_library(runtime: Runtime, out: CPointer, image: int, keys: int, values: int, count: int, *_: int) -> None:
    load_module(runtime, out, image, count, keys, values)


@serves("cuModuleLoad", "cuLibraryLoadFromFile", "cudaLibraryLoadFromFile")
def load_file(
    runtime: Runtime, out: CPointer, name: int, keys: int = 0, values: int = 0, count: int = 0, *_: int
) -> None:
    path = path_at(runtime, name)
    _load(runtime, out, path.read_bytes(), JitOptions(runtime, count, keys, values), path)


def _module_at(runtime: Runtime, handle: int) -> LoadedModule:
    message = "This module was never loaded, or it has been unloaded, or its context has ended."
    return runtime.behind(handle, LoadedModule, "cudaErrorInvalidResourceHandle", message)


@serves("cuModuleUnload", "cuLibraryUnload", "cudaLibraryUnload")
def unload(runtime: Runtime, handle: int) -> None:
    module = _module_at(runtime, handle)
    runtime.wait()
    for function in module.functions.values():
        del runtime.kernels[function], runtime.handles[function]
    for name in module.code.variables.keys() & module.code.storage.keys():
        if block := runtime.memory.block_at(module.code.storage[name].address):
            runtime.memory.used += block.size * (block.kind == "variable")  # which was never counted
            runtime.memory.free(block, lambda: UNLOADED)
    del runtime.handles[handle]


def _function(runtime: Runtime, module: LoadedModule, entry: str) -> int:
    if entry not in module.functions:
        kernel = BuiltKernel(module.code, entry, runtime.device.heap)
        module.functions[entry] = handle = _new_handle(runtime, module, kernel)
        runtime.kernels[handle] = kernel
    return module.functions[entry]


def _not_found(what: str, name: str, present: list[str]) -> Failure:
    mangled = [each for each in present if source_name(each)[0].rpartition("::")[2] == name.partition("<")[0]]
    others = f"It has {', '.join(present[:8])}{', ...' * (len(present) > 8)}." if present else "It has none."
    advice = MANGLED.format(mangled[0]) if mangled else others
    return Failure("cudaErrorSymbolNotFound", f"The module has no {what} named {name}. {advice}")


@serves("cuModuleGetFunction", "cuLibraryGetKernel", "cudaLibraryGetKernel")
def get_function(runtime: Runtime, out: CPointer, handle: int, address: int) -> None:
    module, name = _module_at(runtime, handle), runtime.process.string_at(address)
    if name not in module.code.kernels:
        raise _not_found("kernel", name, list(module.code.kernels))
    out.set(_function(runtime, module, name))


@serves("cuModuleGetFunctionCount", "cuLibraryGetKernelCount", "cudaLibraryGetKernelCount")
def count_functions(runtime: Runtime, out: CPointer, handle: int) -> None:
    out.set(len(_module_at(runtime, handle).code.kernels))


@serves("cuModuleEnumerateFunctions", "cuLibraryEnumerateKernels", "cudaLibraryEnumerateKernels")
def list_functions(runtime: Runtime, out: CPointer, most: int, handle: int) -> None:
    module = _module_at(runtime, handle)
    out.set_all(_function(runtime, module, entry) for entry in list(module.code.kernels)[:most])


@serves("cuModuleGetGlobal_v2", *(f"{api}LibraryGet{what}" for api in ("cu", "cuda") for what in ("Global", "Managed")))
def get_variable(runtime: Runtime, out: CPointer, size_out: CPointer, handle: int, address: int) -> None:
    code, name = _module_at(runtime, handle).code, runtime.process.string_at(address)
    if name not in code.variables:
        raise _not_found("variable", name, [each for each in code.variables if not each.startswith(("$", "__"))])
    variable = code.variable(name, runtime.device.heap)
    for each, value in ((out, variable.address), (size_out, variable.data.size)):
        if each:
            each.set(value)


@serves("cuLibraryGetModule")
def module_of_library(runtime: Runtime, out: CPointer, handle: int) -> None:
    _module_at(runtime, handle)
    out.set(handle)


def function_at(runtime: Runtime, handle: int) -> BuiltKernel:
    if handle not in runtime.kernels:
        message = "This function did not come from a module, or that has been unloaded, or its context has ended."
        raise runtime.bad_handle("cudaErrorInvalidResourceHandle", message, handle)
    return runtime.kernels[handle]


@serves("cuKernelGetFunction", "cudaGetFuncBySymbol")
def function_of_kernel(runtime: Runtime, out: CPointer, handle: int) -> None:
    function_at(runtime, handle)
    out.set(handle)


@serves("cuFuncGetModule", "cuKernelGetLibrary")
def module_of_function(runtime: Runtime, out: CPointer, handle: int) -> None:
    code = function_at(runtime, handle).module
    number = next(number for number, each in runtime.modules.items() if each is code)
    runtime.handles.setdefault(number, LoadedModule(code, is_a_library=True))  # if it is one of the runtime's
    out.set(number)
