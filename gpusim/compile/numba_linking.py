"""The C++ and PTX that Numba links into a kernel: the user's, and its own for float16, `reshape` and allocations."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..cache import Entry, cached, key_of, stamp
from ..findings import SimulatorError
from .code import SIMULATED_CAPABILITY
from .headers import toolkit_folders
from .numba_driverless import making_ptx_with_no_driver

ONLY_TEXT = "The simulator runs PTX, so it can link in only CUDA C++ and PTX, and {} is neither. Give Numba its source."
NO_CALLBACKS = (
    "{} has a setup or teardown callback. Those act on a module of the driver's, which the simulator has not."
)

# A shim for the part of the device's runtime library that `cuda.cg` calls. It has the shape of a grid barrier, for
# ptx/synchronising.py to recognise and for estimates to assemble. It never runs as it stands.
GRID_HANDLE = "cudaCGGetIntrinsicHandle"
GRID_GROUP = """
.visible .func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope)
{
    st.param.b64 [handle], 0;
    ret;
}
.visible .func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags)
{
    .reg .b32 %x, %y, %z, %old;
    .reg .b64 %counter;
    .reg .pred %p;
    bar.sync 0;
    mov.u32 %x, %tid.x; mov.u32 %y, %tid.y; mov.u32 %z, %tid.z;
    or.b32 %x, %x, %y; or.b32 %x, %x, %z;
    setp.ne.u32 %p, %x, 0;
    @%p bra passed;
    mov.u32 %x, %envreg2;
    cvt.u64.u32 %counter, %x;
    atom.add.release.gpu.u32 %old, [%counter+4], 1;
waiting:
    ld.acquire.gpu.u32 %x, [%counter+4];
    xor.b32 %x, %x, %old;
    setp.ge.s32 %p, %x, 0;
    @%p bra waiting;
passed:
    bar.sync 0;
    st.param.b32 [status], 0;
    ret;
}
"""


def linked(ptx: str, files: Iterable[Any]) -> str:
    """`files` are paths, or Numba's objects for code."""
    from numba import cuda
    from numba.cuda.cudadrv.linkable_code import LinkableCode
    from numba.cuda.memory_management.nrt import NRT_LIBRARY

    codes = list(map(LinkableCode.from_path_or_obj, files))
    if "nocopy_reshape" in ptx or "nocopy_empty_reshape" in ptx:
        codes.append(LinkableCode.from_path(str(Path(cuda.__file__).with_name("reshape_funcs.cu"))))
    if re.search(r"\.extern \.func[^;]*\bNRT_", ptx) or any(code.nrt for code in codes):
        codes.append(NRT_LIBRARY)
    modules = sorted(set(map(_ptx_of, codes))) + [GRID_GROUP] * (GRID_HANDLE in ptx)
    return "\n".join([ptx, *(_kept_apart(module, number) for number, module in enumerate(modules))])


def _ptx_of(code: Any) -> str:
    from numba.cuda.cudadrv.linkable_code import CUSource, PTXSource

    if not isinstance(code, CUSource | PTXSource):
        raise SimulatorError(ONLY_TEXT.format(code.name))
    callbacks = filter(None, (code.setup_callback, code.teardown_callback))
    if any(not getattr(each, "__module__", "").startswith("numba.cuda._internal") for each in callbacks):  # those warn
        raise SimulatorError(NO_CALLBACKS.format(code.name))
    text = code.data if isinstance(code.data, str) else code.data.decode()
    if isinstance(code, PTXSource):
        return text.rstrip("\0")

    config = import_module("numba.cuda").config
    # A header of the user's may change between two kernels.
    has_own_headers = config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or re.search(r'#\s*include\s*["<]/', text)
    return _built(text, code.name)["ptx"].decode() if has_own_headers else _kept(text, code.name)


@cache
def _kept(source: str, name: str) -> str:
    from numba import cuda

    key = key_of("numba's nvrtc", [*map(stamp, (cuda.__file__, *toolkit_folders()))], source, name)
    return cached(key, lambda: _built(source, name))["ptx"].decode()


def _built(source: str, name: str) -> Entry:
    from numba.cuda.cudadrv import nvrtc

    with making_ptx_with_no_driver():
        return {"ptx": bytes(nvrtc.compile(source, name, SIMULATED_CAPABILITY)[0].code).rstrip(b"\0")}


def _kept_apart(module: str, number: int) -> str:
    """With private names of its own, and without its lines, so that its work is blamed on the line that calls it."""
    module = re.sub(r"(?m)^\s*\.(loc|file)\s.*", "", module)
    variables = re.findall(r"(?m)^\.(?:global|const|shared)\s[^=;\[]*?([\w$]+)\s*[=;\[]", module)
    private = {*variables, *re.findall(r"(?m)^\.func\s*(?:\([^)]*\))?\s*([\w$]+)", module)}
    return re.sub(r"[\w$]+", lambda word: f"{word[0]}${number}" if word[0] in private else word[0], module)
