"""What a program may hand to the driver: PTX, a cubin or a fat binary. The simulator needs the PTX of each."""

import re
import struct
import subprocess
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from ...cache import Entry, cached, key_of, scratch_folder, stamp
from ...h100 import CAPABILITY
from ..elf import MAGIC, section_of
from .calls import CannotServe, Failure
from .modules import HEADER, WRAPPER, best_ptx, ptx_in
from .process import BadAddress
from .state import Runtime

TARGET = 10 * CAPABILITY[0] + CAPABILITY[1]
FAT_MAGIC, WRAPPER_MAGIC = bytes.fromhex("50ed55ba"), bytes.fromhex("b1436246")
ELF_HEADER = struct.Struct("<8xB23x2QI2x4H")  # its ABI, where its two tables start, its flags, and the tables' sizes
NEWER_ABI = 8
TRAILER, TRAILER_MAGIC = struct.Struct("8sQ"), b"PTX TEXT"  # follows a cubin that was made here, with its PTX
NO_PTX = (
    "This {} holds no PTX that the simulator can read, and SASS needs its own card. Build it again after "
    '`eval "$(gpulab toolkit)"`, with nvcc -arch=sm_80 and -ptx or -fatbin.'
)


class Assembled(NamedTuple):
    """By ptxas or nvlink."""

    cubin: bytes  # empty if that failed
    log: str


def image_at(runtime: Runtime, address: int) -> bytes:
    """A call gives no size, so the image's header must tell it."""
    process = runtime.process
    if not address:
        raise Failure("cudaErrorInvalidValue", "The image is a null pointer.", "argument")
    start = runtime.memory.read_host(address, len(MAGIC)).tobytes()
    if start == WRAPPER_MAGIC:
        return image_at(runtime, WRAPPER.unpack(process.read(address, WRAPPER.size).tobytes())[1])
    if start == FAT_MAGIC:
        size = sum(HEADER.unpack(process.read(address, HEADER.size).tobytes()))
    elif start == MAGIC:
        size = _size_of_cubin(process.read(address, ELF_HEADER.size).tobytes())
        if process.has(address + size + TRAILER.size):
            magic, more = TRAILER.unpack(process.read(address + size, TRAILER.size).tobytes())
            size += (TRAILER.size + more) * (magic == TRAILER_MAGIC)
    else:
        return text_at(runtime, address)
    return process.read(address, size).tobytes()


def text_at(runtime: Runtime, address: int, page: int = 4096) -> bytes:
    """A string of any length."""
    pieces = [runtime.process.read(address, page - address % page).tobytes()]
    while b"\0" not in pieces[-1]:
        pieces.append(runtime.process.read(address := address + len(pieces[-1]), page).tobytes())
    return b"".join(pieces).partition(b"\0")[0]


def path_at(runtime: Runtime, address: int) -> Path:
    """Of a file that the program names."""
    if not address:
        raise BadAddress
    path = Path(f"/proc/{runtime.process.pid}/cwd").resolve() / (name := runtime.process.string_at(address))
    if not path.is_file():
        raise Failure("cudaErrorFileNotFound", f"There is no file {name} in the folder where the program runs.")
    return path


def _size_of_cubin(header: bytes) -> int:
    _, segments, sections, _, segment_size, segment_count, section_size, section_count = ELF_HEADER.unpack_from(header)
    return int(max(segments + segment_size * segment_count, sections + section_size * section_count))


def with_ptx(cubin: bytes, parts: Sequence[str]) -> bytes:
    """A driver ignores what follows a cubin, so the program may save this one and load it anywhere."""
    text = "\0".join(parts).encode()
    return cubin[: _size_of_cubin(cubin)] + TRAILER.pack(TRAILER_MAGIC, len(text)) + text


def is_text(image: bytes) -> bool:
    return not image.startswith((MAGIC, FAT_MAGIC))


def ptx_of(image: bytes) -> list[str]:
    """One text for each part that was linked into it."""
    if is_text(image):
        return [image.partition(b"\0")[0].decode(errors="replace")]
    if image.startswith(MAGIC):
        if (target := _target_of(image)) != TARGET:
            message = f"This cubin is for sm_{target}, and the card is sm_{TARGET}. Only PTX can move to a newer card."
            raise Failure("cudaErrorNoKernelImageForDevice", message)
        return _ptx_of_cubin(image)
    if (targets := [target for _, target in ptx_in(image)]) and min(targets) > TARGET:
        message = f"Its PTX is for sm_{min(targets)} and newer cards, and this one is sm_{TARGET}."
        raise Failure("cudaErrorNoKernelImageForDevice", message)
    if text := best_ptx(image):
        return [text]
    cubins = (image[found.start() :] for found in re.finditer(re.escape(MAGIC), image))
    if cubin := next((cubin for cubin in cubins if _target_of(cubin) == TARGET), None):
        return _ptx_of_cubin(cubin)
    raise CannotServe(NO_PTX.format("fat binary"))


def _target_of(cubin: bytes) -> int:
    abi, _, _, flags, *_ = ELF_HEADER.unpack_from(cubin)
    return int(flags >> 8 * (abi >= NEWER_ABI)) & 0xFF


def _ptx_of_cubin(cubin: bytes) -> list[str]:
    if (trailer := cubin[_size_of_cubin(cubin) :]).startswith(TRAILER_MAGIC):
        return trailer[TRAILER.size :][: TRAILER.unpack_from(trailer)[1]].decode().split("\0")
    if lines := section_of(BytesIO(cubin), ".nv_debug_ptx_txt"):  # -lineinfo leaves it, though with no source lines
        return [lines.replace(b"\0", b"\n").decode(errors="replace")]
    raise CannotServe(NO_PTX.format("cubin"))


def assembled(runtime: Runtime, text: str, *options: str) -> Assembled:
    """As the driver would, which refuses the same mistakes."""
    target = f"sm_{TARGET}" + "a" * (f".target sm_{TARGET}a" in text)
    return _built_by(runtime, "ptxas", {"input.ptx": text.encode()}, f"-arch={target}", "-v", *options)


def linked(runtime: Runtime, inputs: dict[str, bytes]) -> Assembled:
    return _built_by(runtime, "nvlink", inputs, f"-arch=sm_{TARGET}", "-v")


def _built_by(runtime: Runtime, name: str, inputs: dict[str, bytes], *options: str) -> Assembled:
    command = str(runtime.shims.toolkit / "bin" / name), *options, *inputs, "-o", "made"

    def build() -> Entry:
        with scratch_folder() as folder:
            for file, data in inputs.items():
                (folder / file).write_bytes(data)
            ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            return {"cubin": b"" if ran.returncode else (folder / "made").read_bytes(), "log": ran.stdout}

    entry = cached(key_of(stamp(command[0]), command, inputs), build)
    return Assembled(entry["cubin"], entry["log"].decode(errors="replace").strip())
