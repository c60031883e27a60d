"""The optional extra, and the cache of its builds."""

from importlib import metadata

import numpy as np
import pytest
from answers import answer

import gpulab
from gpusim.compile import cutlass, nvrtc

SOURCE = "#include <cutlass/cutlass.h>\n__global__ void warp(int* out) { *out = cutlass::NumThreadsPerWarp + 0; }"


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The sources that reach the compiler, with a cache that starts empty."""
    sources, build = [], nvrtc._compile
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(nvrtc, "_compile", lambda source, *rest: sources.append(source) or build(source, *rest))
    return sources


def result(source):
    out = np.zeros(1, np.int32)
    gpulab.kernel(source)[1, 1](out)
    return out[0]


def test_a_build_is_kept_until_its_source_changes(builds):
    assert result(SOURCE) == 32
    builds.clear()
    assert result(SOURCE) == 32
    assert builds == []
    assert result(SOURCE.replace("+ 0", "+ 1")) == 33


def test_a_build_is_not_kept_when_a_header_of_the_users_changes(builds, tmp_path):
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    for more in (1, 2):
        (tmp_path / "inner.h").write_text(f"#define MORE {more}")
        assert result(f'#include "{tmp_path}/outer.h"\n' + SOURCE.replace("+ 0", "+ MORE")) == 32 + more


@pytest.mark.parametrize("damage", [b"", b'["cut', b"[1]"])
def test_a_damaged_cache_is_rebuilt(builds, tmp_path, damage):
    result(SOURCE)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for file in files:
        file.write_bytes(damage)
    assert files
    assert result(SOURCE) == 32


def test_a_cache_that_cannot_be_written_is_done_without(builds, tmp_path):
    (tmp_path / "gpulab").write_text("a file in the folder's place")
    assert result(SOURCE) == 32


def test_without_the_extra_the_message_names_it(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(cutlass.metadata, "distribution", missing)
    with pytest.raises(RuntimeError, match=r"pip install .*\[cutlass\]"):
        gpulab.kernel(SOURCE)
    assert gpulab.check("cutlass-tiles", lambda a, b, out: answer("cutlass-tiles")(a, b, out)).status == "not checked"
