import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuclass.lessons import is_clutter

ROOT = Path(__file__).parents[1]
PACKAGES = ("gpulab", "gpusim", "gpuclass")


def files_in(folder):
    paths = (path.relative_to(ROOT) for path in (ROOT / folder).rglob("*") if path.is_file())
    names = {path.as_posix() for path in paths if not any(map(is_clutter, path.parts))}
    assert names
    return names


def test_the_wheel_hands_out_its_own_lessons(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = set(wheel.namelist())
    for package in PACKAGES:
        assert files_in(package) <= shipped
    assert {"install_gpulab.py", "pytest_gpulab.py"} <= shipped
    for folder in ("exercises", "recordings", "kernels"):
        assert {f"gpulab/{name}" for name in files_in(f"notebooks/{folder}")} <= shipped
    assert any(name.endswith("share/jupyter/lab/settings/overrides.d/gpulab.json") for name in shipped)

    start = [sys.executable, "-m", "gpulab", "start", "--no-launch"]
    subprocess.run(start, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)
    copies = sorted((tmp_path / "my-course").glob("*.ipynb"))
    assert [path.name for path in copies] == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    copies += [tmp_path / "my-course/programs" / name for name in ("row_sums.c", "Makefile", ".vscode/launch.json")]
    assert not [name for name in shipped if "/build/" in name]
    assert not [path for path in copies if "BEGIN SOLUTION" in path.read_text(encoding="utf-8")]


def test_the_image_takes_in_every_package_and_the_lessons():
    taken = re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())
    assert {*PACKAGES, "notebooks", "tests", "install_gpulab.py", "pytest_gpulab.py"} <= set(taken)
    assert [name for name in taken if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(("cuda", "extras"), [("13.0", ["cupy", "gpu"]), ("12.9", ["cu12", "cupy-cu12", "gpu-cu12"])])
def test_the_pins_cover_the_requirements(cuda, extras):
    text = (ROOT / "requirements" / f"cuda-{cuda}.txt").read_text()
    assert not re.search(r"://|^-", text, re.MULTILINE)
    pins = re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE)
    assert dict(pins)["cuda-toolkit"].startswith(cuda)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *(project["optional-dependencies"][name] for name in ["dev", *extras])]
    for wanted in (Requirement(line) for group in groups for line in group if not line.startswith("gpulab")):
        versions = [version for name, version in pins if name == canonicalize_name(wanted.name)]
        assert versions and all(version in wanted.specifier for version in versions), f"{wanted}: make pins"


def test_opening_every_door_loads_neither_matplotlib_nor_a_compiler():
    doors = [".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("gpulab/**/__init__.py")]
    script = f"import sys, {', '.join(doors)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "numba", "llvmlite", "cupy", "cuda.bindings"}.intersection(loaded)
