"""What NVRTC must be told on Windows and on arm64, so that a kernel is the same there as where it is marked."""

import ctypes
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import wrapt

from ..errors import Unavailable

FOLDER_OPTIONS = ("--include-path=", "-I")

# NVRTC follows its host, where `long` may have 32 bits (Windows) or `char` no sign (arm64).
if sys.platform == "win32":
    X86_LINUX_TYPES = ["-Xcudafe=--force-lp64", "-U_WIN64", "-D__LP64__=1"]
else:
    X86_LINUX_TYPES = ["-Xcudafe=--signed_chars"] * (platform.machine() == "aarch64")


def encoded(option: str) -> bytes:
    """On Windows, NVRTC reads a folder's name in the system's code page, and not in UTF-8."""
    if sys.platform == "win32" and not option.isascii() and option.startswith(FOLDER_OPTIONS):
        folder = option.removeprefix("--include-path=").removeprefix("-I")
        # Most disks give each folder a second, short name, which has no letters from other code pages.
        ctypes.windll.kernel32.GetShortPathNameW(folder, short := ctypes.create_unicode_buffer(folder, 2**15), 2**15)
        with suppress(UnicodeEncodeError):
            return f"-I{short.value}".encode("mbcs")
        raise Unavailable(
            f"NVIDIA's compiler cannot open {folder}, because of the letters in its name. "
            r"Install gpulab in a folder such as C:\gpulab."
        )
    return option.encode()


class _CuPysOption(str):
    def encode(self, *_: Any) -> bytes:  # type: ignore[override]
        return encoded(str(self))


def _for_cupy(usual: Callable[..., Any], _: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return usual(tuple(map(_CuPysOption, given[0])), *given[1:], **named) if given else usual(**named)


def _for_numba(usual: Callable[..., list[bytes]], _: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return [encoded(option.decode()) for option in usual(*given, **named)]


def _wrap_when_imported(module: str, name: str, wrapper: Callable[..., Any]) -> None:
    wrapt.register_post_import_hook(lambda imported: wrapt.wrap_function_wrapper(imported, name, wrapper), module)


if sys.platform == "win32":  # CuPy and Numba name their own folders of headers to NVRTC, in UTF-8
    _wrap_when_imported("cupy.cuda.compiler", "_NVRTCProgram.compile", _for_cupy)
    _wrap_when_imported("numba.cuda", "cudadrv.nvrtc.ProgramOptions.as_bytes", _for_numba)
