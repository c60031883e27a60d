"""What a source that includes CUTLASS needs: its headers, and a cache, because each build takes seconds."""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from uuid import uuid4

from ..errors import Unavailable

Build = tuple[bytes, list[str], str]


def is_included(source: str) -> bool:
    return bool(re.search(r'(?m)^\s*#\s*include\s*[<"](cutlass|cute)/', source))


def cutlass_package() -> metadata.Distribution:
    try:
        return metadata.distribution("nvidia-cutlass")
    except metadata.PackageNotFoundError:
        raise Unavailable(
            'CUTLASS is not installed. In the gpulab folder, `pip install ".[cutlass]"` brings it, and needs no GPU.'
        ) from None


def options() -> list[str]:
    # Its headers hold host functions too, which NVRTC would otherwise refuse. Warning 20044 is about their constants.
    headers = cutlass_package().locate_file("cutlass_library/source/include")
    return [f"--include-path={headers}", "--device-as-default-execution-space", "--diag-suppress=20044"]


def cached(inputs: object, build: Callable[[], Build]) -> Build:
    """A cache that cannot be read or written costs time, and nothing else."""
    from platformdirs import user_cache_path

    digest = hashlib.sha256(repr((inputs, cutlass_package().version)).encode()).hexdigest()
    path: Path = user_cache_path("gpulab") / "cutlass-1" / f"{digest}.json"
    with suppress(OSError, ValueError):
        image, lowered, log = json.loads(path.read_bytes())
        return b64decode(image), lowered, log
    image, lowered, log = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid4().hex}")  # another notebook may be building the same
        draft.write_text(json.dumps([b64encode(image).decode(), lowered, log]))
        draft.replace(path)
    return image, lowered, log
