"""What a source that includes CUTLASS needs."""

from importlib import metadata

from ..errors import Unavailable
from .lexer import includes

# Its headers hold host functions too, which NVRTC would otherwise refuse. Warning 20044 is about their constants.
OPTIONS = ["--device-as-default-execution-space", "--diag-suppress=20044"]


def is_included(source: str) -> bool:
    return any(name.startswith(("cutlass/", "cute/")) for name in includes(source))


def cutlass_package() -> metadata.Distribution:
    try:
        return metadata.distribution("nvidia-cutlass")
    except metadata.PackageNotFoundError:
        raise Unavailable(
            'CUTLASS is not installed. In the gpulab folder, `pip install ".[cutlass]"` brings it, and needs no GPU.'
        ) from None


def header_folder() -> str:
    return str(cutlass_package().locate_file("cutlass_library/source/include"))
