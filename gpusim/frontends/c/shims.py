"""Builds the libraries that take the place of NVIDIA's. Each function packs its arguments, and calls gpulab."""

import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...cache import BUILD_BYTES, Entry, cached, check_room, key_of, scratch_folder, stamp
from ...compile import run
from ...errors import Unavailable
from ...heap import HEAP_START, MAPPED_END, MAPPED_START
from .. import elf

FRAMES, BLOCKS = 24, 65521  # of a backtrace; and in the table of the host's blocks, which is best a prime
CONSTANTS = {"FRAMES": FRAMES, "BLOCKS": BLOCKS}  # for channel.c
CONSTANTS |= {"HEAP_START": HEAP_START, "MAPPED_START": MAPPED_START, "MAPPED_END": MAPPED_END}
CHANNEL = Path(__file__).with_name("channel.c")
LIBRARIES = ("cudart", "cublas", "cublasLt", "curand", "cufft", "cusparse", "cusolver")
HEADERS = {"cudart": "cuda_runtime_api.h", "cublas": "cublas_v2.h", "cublasLt": "cublasLt.h", "curand": "curand.h"}
TYPE_HEADERS = ("driver_types.h", "vector_types.h", "library_types.h", "cuda_runtime_api.h", "cublas_api.h")
TYPE_HEADERS += ("texture_types.h", "surface_types.h", "cublasLt.h", "curand.h")
PER_THREAD = re.compile(r"_pt(ds|sz)$")  # the names that nvcc --default-stream per-thread calls
PROTOTYPE = re.compile(r"(?:extern\s+)?(\w[\w\s]*[\s*]+)(\w+)\s*\(([^()]*)\)\s*;")

# The calls that nvcc itself makes, which no header for C declares.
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
"""


class Shims(NamedTuple):
    libraries: dict[str, Path]  # by the name that a program asks for, such as libcudart.so.13
    ffi: Any  # CUDA's types, and for each function a struct of its arguments
    real: dict[str, Path]  # NVIDIA's own, by their short names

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


_built: dict[str, Entry] = {}  # for a process that cannot write to the cache


@contextmanager
def unpacked_shims(variables: Mapping[str, str], served: Collection[str]) -> Iterator[Shims]:
    """A copy for one run, which no trimming of the cache can take away."""
    from _cffi_backend import __version__ as cffi_version

    home = Path(variables["CUDA_HOME"])
    found = {name: [*home.glob(f"lib64/lib{name}.so"), *home.glob(f"lib/*-gnu/lib{name}.so")] for name in LIBRARIES}
    real = {name: paths[0].resolve() for name, paths in found.items() if paths}
    installed = [stamp(path) for path in (*real.values(), shutil.which("gcc", path=variables["PATH"])) if path]
    sources = [Path(file).read_bytes() for file in (CHANNEL, __file__, elf.__file__)]
    key = key_of("shims", installed, cffi_version, sorted(served), sources, CONSTANTS)
    if key not in _built:
        _built[key] = cached(key, lambda: _build(variables, real, served), is_public=True)
    with scratch_folder() as folder:
        libraries = {name: folder / f"gpulab-{name}" for name in _built[key] if name != "types.py"}
        for name, path in libraries.items():
            path.write_bytes(_built[key][name])
        yield Shims(libraries, _types(_built[key]["types.py"]), real)


@cache
def _types(module: bytes) -> Any:
    exec(module, names := dict[str, Any]())
    return names["ffi"]


def _build(variables: Mapping[str, str], real: dict[str, Path], served: Collection[str]) -> Entry:
    with scratch_folder() as folder:
        _build_in(folder, variables, real, served)
        made = [*folder.glob("gpulab-*"), folder / "types.py"]
        return {path.name.removeprefix("gpulab-"): path.read_bytes() for path in made}


def _build_in(folder: Path, variables: Mapping[str, str], real: dict[str, Path], served: Collection[str]) -> None:
    import cffi
    from cffi.recompiler import make_py_source

    def tool(*command: str) -> None:
        if (ran := run(command, folder, variables)).status:
            check_room(folder.parent, ran.output, BUILD_BYTES)
            raise Unavailable(f"gpulab cannot build its shim for the CUDA runtime:\n{ran.output[-2000:]}")

    includes = "".join(f"#include <{header}>\n" for name, header in HEADERS.items() if name in real)
    (folder / "headers.c").write_text(includes)
    gcc = "gcc", "-w", f"-I{variables['CUDA_HOME']}/include"
    tool(*gcc, "-E", "-D__attribute__(x)=", "headers.c", "-o", "headers.i")
    declared = _from_our_headers((folder / "headers.i").read_text(errors="replace")) + UNDECLARED
    prototypes = {name: (result, _split(text)) for result, name, text in PROTOTYPE.findall(declared) if name in served}
    structs = "".join(f"struct {name}_arguments {{ {_fields(p)} }};\n" for name, (_, p) in prototypes.items())
    for name, library in real.items():
        exported = elf.exported_functions(library)
        functions = (_forwarder(symbol, prototypes.get(PER_THREAD.sub("", symbol))) for symbol in exported)
        head = f"{includes}{structs}size_t gpulab_call(const char*, const void*, size_t);\n"
        (folder / "calls.c").write_text(head + "".join(functions))
        soname = exported[min(exported)]  # NVIDIA names a library's one version after the library
        (folder / "versions").write_text(f"{soname} {{ global: *cu*; *CU*; }};")
        own = [str(CHANNEL), "-pthread", *(f"-D{key}={value}" for key, value in CONSTANTS.items())] * (name == "cudart")
        link = f"-Wl,-soname,{soname},--version-script,versions"
        tool(*gcc, "-shared", "-fPIC", "calls.c", *own, link, "-o", f"gpulab-{soname}")
    types = cffi.FFI()
    types.cdef(OPAQUE + _for_cffi(declared) + structs)
    make_py_source(types, "types", str(folder / "types.py"))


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
    result, parameters = prototype or ("size_t ", [])
    head = f"{result}our_{symbol}({', '.join(parameters) or 'void'})"
    names = ", ".join(re.findall(r"\w+", parameter)[-1] for parameter in parameters)
    packed = f"struct {PER_THREAD.sub('', symbol)}_arguments" if prototype else "char"
    body = f'{packed} all = {{{names or 0}}}; return ({result})gpulab_call("{symbol}", &all, sizeof all);'
    return f'{head} __asm__("{symbol}");\n{head} {{ {body} }}\n'
