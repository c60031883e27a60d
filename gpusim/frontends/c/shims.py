"""Builds the libraries that take the place of NVIDIA's. Each function packs its arguments, and calls gpulab."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ...cache import BUILD_BYTES, Entry, cached, check_room, key_of, scratch_folder, stamp
from ...compile import DRIVER, driver_functions, lacking_library, run
from ...errors import Unavailable
from ...heap import HEAP_START, MAPPED_END, MAPPED_START
from .. import elf

FRAMES, BLOCKS = 24, 65521  # of a backtrace; and in the table of the host's blocks, which is best a prime
CONSTANTS = {"FRAMES": FRAMES, "BLOCKS": BLOCKS}  # for channel.c
CONSTANTS |= {"HEAP_START": HEAP_START, "MAPPED_START": MAPPED_START, "MAPPED_END": MAPPED_END}
CHANNEL, INJECTION = Path(__file__).with_name("channel.c"), Path(__file__).with_name("nvtx_injection.c")
NVTX = "libnvtx.so"


class ShimmedLibrary(NamedTuple):
    header: str
    calls: str  # a pattern for their names


LIBRARIES = {
    "cudart": ShimmedLibrary("cuda_runtime_api.h", "(__)?cuda"),
    "cublas": ShimmedLibrary("cublas_v2.h", "cublas(?!Lt)"),
    "cublasLt": ShimmedLibrary("cublasLt.h", "cublasLt"),
    "curand": ShimmedLibrary("curand.h", "curand"),
    "nvrtc": ShimmedLibrary("nvrtc.h", "nvrtc"),
}
# With this macro, the header also declares the older versions of each function.
DRIVER_CALLS, DRIVER_INCLUDE = "cu[A-Z]", "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n"
TYPE_HEADERS: tuple[str, ...] = ("driver_types.h", "vector_types.h", "library_types.h", "cuda_runtime_api.h")
TYPE_HEADERS += ("cublas_api.h", "texture_types.h", "surface_types.h", "cublasLt.h", "curand.h", "/cuda.h", "nvrtc.h")
PER_THREAD = re.compile(r"_pt(ds|sz)$")  # the names that nvcc --default-stream per-thread calls
# Only C++ is told of these. Their factors and arrays are pointers, as those of their twins in single precision are.
IN_HALVES = re.compile(r"cublas(H|HS[HS]|TS[TS])(?=gem)")
PROTOTYPE = re.compile(r"(?:extern\s+)?(\w[\w\s]*[\s*]+)(\w+)\s*\(([^()]*)\)\s*;")

# The calls that nvcc itself makes, which no header for C declares; the profiler's; and those of nvtx_injection.c.
UNDECLARED = """
void** __cudaRegisterFatBinary(void* wrapper);
void __cudaRegisterFatBinaryEnd(void** module);
void __cudaUnregisterFatBinary(void** module);
char __cudaInitModule(void** module);
void __cudaRegisterFunction(void** module, const void* stub, char* entry);
void __cudaRegisterVar(void** module, void* shadow, char* symbol);
void __cudaRegisterManagedVar(void** module, void** pointer, char* symbol);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream);
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream);
cudaError_t __cudaGetKernel(void** kernel, const void* stub);
cudaError_t __cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t stream);
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);
void nvtxInjectedMark(size_t domain, int kind, size_t message);
int nvtxInjectedPush(size_t domain, int kind, size_t message);
int nvtxInjectedPop(size_t domain);
size_t nvtxInjectedStart(size_t domain, int kind, size_t message);
void nvtxInjectedEnd(size_t range);
size_t nvtxInjectedRegisterString(int kind, size_t message);
"""
# It returns a struct, which no answer can hold, and needs no device.
CHANNEL_FORMAT = """
struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, enum cudaChannelFormatKind f)
{ return (struct cudaChannelFormatDesc){x, y, z, w, f}; }
"""


class Shims(NamedTuple):
    libraries: dict[str, Path]  # by the name that a program asks for, such as libcudart.so.13
    ffi: Any  # CUDA's types, and for each function a struct of its arguments
    real: dict[str, Path]  # NVIDIA's own, by their short names
    toolkit: Path

    def loading(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The variables that have a program load these. A library that is already loaded is not looked for again."""
        ours = sorted(self.libraries.values(), key=lambda path: "cudart" not in path.name)
        usual = variables.get("LD_PRELOAD", "")
        folders = str(ours[0].parent), variables.get("LD_LIBRARY_PATH"), f"{variables['CUDA_HOME']}/lib64"
        return {
            "LD_PRELOAD": " ".join([*(path.name for path in ours), usual]),  # by name, since it cannot hold a space
            "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
            "GPULAB_USUAL_PRELOAD": usual,
        }


Prototypes = dict[str, tuple[str, list[str]]]  # by a function's name: its result, and its parameters
_built: dict[str, Entry] = {}  # for a process that cannot write to the cache


@contextmanager
def unpacked_shims(
    variables: Mapping[str, str], served: Collection[str], program: Path | None = None
) -> Iterator[Shims]:
    """A copy for one run, which no trimming of the cache can take away."""
    builder = _ShimBuilder(variables, served)
    entries = [builder.of_a_real_one(name) for name in builder.real] + [builder.of_the_driver(), builder.of_nvtx()]
    entries += builder.of_lacking_ones(program) if program else []
    with scratch_folder() as folder:
        libraries = {}
        for soname, data in (item for entry in entries for item in entry.items()):
            libraries[soname] = folder / f"gpulab-{soname}"
            libraries[soname].write_bytes(data)
        # Some programs open it by this name. A process that is being marked may not make symbolic links.
        (folder / "libcuda.so").hardlink_to(libraries[DRIVER])
        yield Shims(libraries, _types(builder.types()), builder.real, builder.home)


@cache
def _types(module: bytes) -> Any:
    exec(module, names := dict[str, Any]())
    return names["ffi"]


class _ShimBuilder:
    """Each library is kept by itself, so that a change in one's calls does not rebuild the others."""

    def __init__(self, variables: Mapping[str, str], served: Collection[str]) -> None:
        self._variables, self._served, self.home = variables, served, Path(variables["CUDA_HOME"])
        found = {n: [*self.home.glob(f"lib64/lib{n}.so"), *self.home.glob(f"lib/*-gnu/lib{n}.so")] for n in LIBRARIES}
        self.real = {name: paths[0].resolve() for name, paths in found.items() if paths}
        self._includes = "".join(f"#include <{LIBRARIES[name].header}>\n" for name in self.real) + DRIVER_INCLUDE
        installed = [stamp(path) for path in (*self.real.values(), shutil.which("gcc", path=variables["PATH"])) if path]
        self._key = key_of(installed, [Path(file).read_bytes() for file in (__file__, elf.__file__)])

    def of_a_real_one(self, name: str) -> Entry:
        def build() -> Entry:
            exported = elf.exported_functions(self.real[name])
            soname = exported[min(exported)]  # NVIDIA names a library's one version after the library
            return self._library(soname, exported, CHANNEL if name == "cudart" else None)

        own = (CHANNEL.read_bytes(), CONSTANTS) if name == "cudart" else ()
        return self._kept(build, name, self._served_among(LIBRARIES[name].calls), own)

    def of_the_driver(self) -> Entry:
        return self._kept(lambda: self._library(DRIVER, driver_functions(self.home)), self._served_among(DRIVER_CALLS))

    def of_nvtx(self) -> Entry:
        calls = self._served_among("nvtx")
        return self._kept(lambda: self._library(NVTX, calls, INJECTION), calls, INJECTION.read_bytes()) if calls else {}

    def of_lacking_ones(self, program: Path) -> list[Entry]:
        """Each has the functions that the program imports, so that a call is refused by its name."""
        if not elf.is_elf(program):
            return []
        needed = {name: library for name in elf.needed_libraries(program) if (library := lacking_library(name))}
        imported = elf.imported_names(program) if needed else []
        calls = {name: [call for call in imported if re.match(each.calls, call)] for name, each in needed.items()}
        return [self._kept(partial(self._library, *each), *each) for each in calls.items() if each[1]]

    def types(self) -> bytes:
        """A module for cffi."""
        from _cffi_backend import __version__ as cffi_version

        def build() -> Entry:
            import cffi
            from cffi.recompiler import make_py_source

            types = cffi.FFI()
            types.cdef(OPAQUE + _for_cffi(self._declared) + self._structs(self._prototypes))
            with scratch_folder() as folder:
                make_py_source(types, "types", str(folder / "types.py"))
                return {"types": (folder / "types.py").read_bytes()}

        return self._kept(build, "types", cffi_version, sorted(self._served))["types"]

    def _served_among(self, calls: str) -> list[str]:
        return sorted(filter(re.compile(calls).match, self._served))

    def _kept(self, build: Callable[[], Entry], *inputs: object) -> Entry:
        if (key := key_of("shims", self._key, inputs)) not in _built:
            _built[key] = cached(key, build, is_public=True)
        return _built[key]

    def _gcc(self, source: str, *options: str, versions: str = "") -> bytes:
        with scratch_folder() as folder:
            (folder / "source.c").write_text(source)
            (folder / "versions").write_text(versions)
            command = "gcc", "-w", f"-I{self.home}/include", "source.c", *options, "-o", "made"
            if (ran := run(command, folder, self._variables)).status:
                check_room(folder.parent, ran.output, BUILD_BYTES)
                raise Unavailable(f"gpulab cannot build its shim for the CUDA runtime:\n{ran.output[-2000:]}")
            return (folder / "made").read_bytes()

    @cached_property
    def _declared(self) -> str:
        preprocessed = self._gcc(self._includes, "-E", "-D__attribute__(x)=", "-D_Alignas(x)=")
        return _from_our_headers(preprocessed.decode(errors="replace")) + UNDECLARED

    @cached_property
    def _prototypes(self) -> Prototypes:
        found = ((PER_THREAD.sub("", name), result, text) for result, name, text in PROTOTYPE.findall(self._declared))
        known = {name: (result, _split(text)) for name, result, text in found if name in self._served}
        singles = {name: IN_HALVES.sub("cublasS", name) for name in filter(IN_HALVES.match, self._served)}
        twins = {name: re.sub("gemm(?!B|S)", "gemm_v2", single) for name, single in singles.items()}
        return known | {name: known[twin] for name, twin in twins.items() if twin in known}

    def _structs(self, names: Collection[str]) -> str:
        return "".join(f"struct {name}_arguments {{ {_fields(self._prototypes[name][1])} }};\n" for name in names)

    def _library(self, soname: str, symbols: Collection[str], own: Path | None = None) -> Entry:
        """`own` is a file of C to build into it."""
        names = {symbol: PER_THREAD.sub("", symbol) for symbol in symbols}
        typed = sorted(name for name in set(names.values()) if name in self._served and name in self._prototypes)
        head = self._includes + self._structs(typed) if typed else "#include <stddef.h>\n"
        head += "size_t gpulab_call(const char*, const void*, size_t);\n"
        functions = (_forwarder(s, self._prototypes[name] if name in typed else None) for s, name in names.items())
        options = [str(own), "-pthread", *(f"-D{key}={value}" for key, value in CONSTANTS.items())] if own else []
        options += ["-shared", "-fPIC", f"-Wl,-soname,{soname},--version-script,versions"]
        versions = f"{soname.replace('-', '_')} {{ global: {'; '.join(symbols)}; }};"
        return {soname: self._gcc(head + "".join(functions), *options, versions=versions)}


OPAQUE = "".join(
    f"typedef struct {name} {name};" for name in ("cuComplex", "cuDoubleComplex", "__half", "__nv_bfloat16")
)


def _from_our_headers(preprocessed: str) -> str:
    _, *pieces = re.split(r'(?m)^# \d+ "(.*)".*$', preprocessed)
    return "".join(text for file, text in zip(pieces[::2], pieces[1::2], strict=True) if file.endswith(TYPE_HEADERS))


def _for_cffi(declared: str) -> str:
    """Types alone, and without what its parser cannot work out."""
    declared = re.sub(r"(?s)static\s+(__inline__|inline).*?\n\}|(?m:^#.*?$)", "", declared)
    return re.sub(r"sizeof\([^)]*\)", "4", PROTOTYPE.sub("", declared))


def _split(parameters: str) -> list[str]:
    """An array is a pointer, and nothing is constant."""
    plain = re.sub(r"(\w+)\s*\[\w*\]", r"* \1", parameters)
    return [part.strip() for part in plain.split(",") if part.strip() not in ("", "void")]


def _fields(parameters: list[str]) -> str:
    return "".join(f"{parameter}; " for parameter in parameters) or "char none;"


def _forwarder(symbol: str, prototype: tuple[str, list[str]] | None) -> str:
    """It has a name of its own in C, and its symbol's for the linker, so that it cannot clash with a header."""
    if symbol == "cudaCreateChannelDesc":
        return CHANNEL_FORMAT
    result, parameters = prototype or ("size_t ", [])
    head = f"{result}our_{symbol}({', '.join(parameters) or 'void'})"
    names = ", ".join(re.findall(r"\w+", parameter)[-1] for parameter in parameters)
    packed = f"struct {PER_THREAD.sub('', symbol)}_arguments" if prototype else "char"
    body = f'{packed} all = {{{names or 0}}}; return ({result})gpulab_call("{symbol}", &all, sizeof all);'
    return f'{head} __asm__("{symbol}");\n{head} {{ {body} }}\n'
