"""Walks CuPy's public names. Each gives NumPy's or SciPy's result, or is refused by name. None gives garbage."""

import inspect
import os
import warnings
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from gpusim.errors import NeedsGpu
from gpusim.frontends.session import SESSION

MATRIX, VECTOR = np.array([[0.9, 0.2, 0.0], [0.2, 0.7, 0.3], [0.0, 0.3, 0.8]]), np.array([0.25, 0.5, 0.75])
WHOLE = np.array([2, 0, 1])
ARGUMENTS = [
    *[(array,) * count for count in (1, 2) for array in (MATRIX, VECTOR, WHOLE)],
    *[(MATRIX, 1), (VECTOR, 2), (3,), (0.5, 3), (2, 3), (MATRIX, WHOLE), (VECTOR,) * 3, (MATRIX, 0, 1), (2, 0.5, 3)],
    *[((MATRIX, MATRIX),), (2, 3, 4), (2, 2, 3, 4), (WHOLE.astype(np.uint8),), ()],
]
# They are about files, settings or unwritten arrays, or never end without the right arguments.
NOT_COMPUTING = (
    "save",
    "load",
    "set",
    "get",
    "print",
    "show",
    "from",
    "gen",
    "empty",
    "dump",
    "tofile",
    "seed",
    "test",
)
NOT_COMPUTING += ("clear", "who", "reset", "resize", "byte_bounds", "memoize", "disable", "use_")
# Their results are not unique, or CuPy takes a matrix in another way.
UNLIKE = {"qr", "svd", "eig", "eigh", "eigvals", "partition", "argpartition", "lstsq", "roots", "circulant", "toeplitz"}
# With each: the module to compare with, in how many parts to test it, and how many of its names must give a result.
WALKED = {
    "cupy": ("numpy", 6, 300),
    "cupy.ndarray": ("numpy.ndarray", 1, 35),
    "cupy.linalg": ("numpy.linalg", 1, 17),
    "cupy.fft": ("numpy.fft", 1, 17),
    "cupy.random": ("numpy.random", 1, 42),
    "cupy.random.Generator": ("numpy.random.Generator", 1, 16),
    "cupyx.scipy.linalg": ("scipy.linalg", 1, 12),
    "cupyx.scipy.sparse": ("scipy.sparse", 1, 0),
    "cupyx.scipy.ndimage": ("scipy.ndimage", 2, 55),
}
if os.environ.get("GPULAB_WALK_ALL_OF_CUPY"):  # which takes several minutes more
    OTHERS = "fft fftpack special stats signal signal.windows interpolate spatial.distance sparse.linalg"
    WALKED |= {f"cupyx.scipy.{name}": (f"scipy.{name}", 1, 0) for name in OTHERS.split()}


def found(path):
    module, _, name = path.rpartition(".")
    if name == "Generator":
        return import_module(module).default_rng(0)
    return getattr(import_module(module), name) if name == "ndarray" else import_module(path)


def each_array(function, value, kind):
    if isinstance(value, tuple | list):
        return tuple(each_array(function, item, kind) for item in value)
    return function(value) if isinstance(value, kind) else value


def assert_alike(got, expected, is_random):
    if isinstance(got, tuple) and isinstance(expected, tuple | list):
        for ours, theirs in zip(got, expected, strict=True):
            assert_alike(ours, theirs, is_random)
    elif isinstance(got, np.ndarray) and not is_random and isinstance(expected, np.ndarray | np.number | float | int):
        np.testing.assert_allclose(got * 1.0, np.asarray(expected) * 1.0, rtol=1e-3, atol=1e-6)


def outcome(cp, name, ours, theirs, is_random):
    def fetched(array):
        assert not SESSION.array_of(array.__cuda_array_interface__).has_garbage
        return array.get()

    for arguments in ARGUMENTS:
        try:
            expected = theirs(*each_array(np.copy, arguments, np.ndarray))
        except Exception:
            continue
        given = each_array(cp.array, arguments, np.ndarray)
        try:
            got = ours(*given)
        except NeedsGpu as refusal:
            assert name in str(refusal)
            return "refused"
        except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError):  # it takes less than NumPy's
            continue
        each_array(fetched, given, cp.ndarray)
        assert_alike(each_array(fetched, got, cp.ndarray), expected, is_random or name in UNLIKE)
        assert not SESSION.finish()
        return "computed"
    return "not called"


@pytest.mark.thorough
@pytest.mark.parametrize(("path", "part"), [(path, n) for path, (_, parts, _) in WALKED.items() for n in range(parts)])
def test_each_name_is_right_or_refused(simulated_cp, path, part):
    reference, parts, least = WALKED[path]
    ours, theirs, outcomes, wrong = found(path), found(reference), Counter(), {}
    names = [name for name in dir(ours) if not name.startswith(("_", *NOT_COMPUTING)) and hasattr(theirs, name)]
    names = [
        name for name in names if callable(getattr(ours, name)) and getattr(ours, name) is not getattr(theirs, name)
    ]
    for name in names[part::parts]:
        if inspect.isclass(function := getattr(ours, name)) and "sparse" not in path:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes[outcome(simulated_cp, name, function, getattr(theirs, name), "random" in path)] += 1
        except Exception as error:
            wrong[name] = f"{type(error).__name__}: {error}"[:400]
    print(path, outcomes)
    assert not wrong, "\n".join(f"{name}: {why}" for name, why in wrong.items())
    assert outcomes["computed"] >= 0.9 * least / parts


def test_no_precompiled_kernel_can_be_reached(simulated_cp):
    """A launch of one would fail without a word, and leave its result unwritten."""
    root = Path(simulated_cp.__file__).parents[1]

    def has_kernels(path):
        with path.open("rb") as file:
            return ELFFile(file).get_section_by_name(".nv_fatbin") is not None

    libraries = (path for package in ("cupy", "cupyx", "cupy_backends") for path in (root / package).rglob("*.so"))
    names = {".".join(path.relative_to(root).parts).partition(".cpython")[0] for path in libraries if has_kernels(path)}
    assert names - {"cupy.cuda.jitify"} == {"cupy.cuda.cub", "cupy.cuda.thrust", "cupy.random._generator_api"}
    for module in map(import_module, names - {"cupy.cuda.jitify"}):
        public = {name: value for name, value in vars(module).items() if inspect.isroutine(value) and name[0] != "_"}
        compiled = [name for name, value in public.items() if not inspect.isfunction(value)]
        assert all(name.startswith(("get_", "can_use")) for name in compiled), compiled
    assert all(inspect.isfunction(m) for name, m in vars(simulated_cp.random.Generator).items() if name[0] != "_")


@pytest.mark.parametrize("module", ["runtime", "driver"])
def test_each_call_of_cuda_is_served_or_refused(simulated_cp, module):
    functions = vars(getattr(simulated_cp.cuda, module)).items()
    compiled = {name for name, value in functions if "cython_function" in type(value).__name__ and name[0] != "_"}
    assert compiled <= {"check_status", "runtimeGetVersion", "driverGetVersion", "get_build_version"}
