"""install_gpulab.py, through make and as Colab calls it. The installers themselves are scripts that only keep a log."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import install_gpulab

ROOT = Path(__file__).parents[1]
H100, OLD_DRIVER = "580.95.05, 9.0", "550.54.15, 7.5"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """Returns what it said, and each installer that it gave the project to, with the arguments."""
    if shutil.which("make") is None:
        pytest.skip("needs make")

    def run(*arguments, smi="", settings="", uv_status=0):
        script(tmp_path / "nvidia-smi", f"printf '{smi}'")
        cases = f'install_gpulab*) exec {sys.executable} "$@";; *"config list") echo "{settings}";;'
        (log := tmp_path / "log").write_text("")
        script(
            tmp_path / "venv/bin/python", f'echo "$*" >>{log}\ncase "$*" in {cases} "-m uv"*) exit {uv_status};; esac'
        )
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA": "a cluster's own"}
        command = ["make", f"VENV={tmp_path}/venv", *arguments]
        said = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stderr
        return said, re.findall(r"-m (.*) install .*(cuda-.*)", log.read_text())

    return run


@pytest.mark.parametrize(
    ("smi", "cuda", "extras"),
    [
        ("", "13.0", "dev,cupy"),
        ("NVIDIA-SMI has failed because it could not communicate with the driver", "13.0", "dev,cupy"),
        (H100, "13.0", "dev,cupy,gpu"),
        ("580.65.06, 7.5", "13.0", "dev,cupy,gpu"),
        ("590.44.01, 12.0", "13.0", "dev,cupy,gpu"),
        ("575.57.08, 8.6", "12.9", "dev,cupy-cu12,gpu-cu12"),
        ("580.95.05, 6.1", "12.9", "dev,cupy-cu12,gpu-cu12"),
        ("580.95.05, 8.9\n580.95.05, 7.0", "12.9", "dev,cupy-cu12,gpu-cu12"),
    ],
)
def test_the_packages_suit_the_card(make, smi, cuda, extras):
    assert make("install", smi=smi)[1] == [("uv pip", f"cuda-{cuda}.txt --editable .[{extras}]")]


@pytest.mark.parametrize(
    ("arguments", "settings", "uv_status", "installers"),
    [
        ([], "global.extra-index-url='x'", 0, ["uv pip"]),
        ([], "", 1, ["uv pip", "pip"]),
        ([], "global.index-url='x'", 0, ["pip"]),
        (["UV=no"], "", 0, ["pip"]),
    ],
)
def test_pip_installs_where_uv_cannot(make, arguments, settings, uv_status, installers):
    said, installs = make("install", *arguments, settings=settings, uv_status=uv_status)
    assert (said, [installer for installer, _ in installs]) == ("", installers)


def test_only_a_change_to_a_file_that_the_install_copies_installs_again(make, tmp_path):
    assert make("install")[1] and not make("install")[1]
    os.utime(tmp_path / "venv/.gpulab-13.0-no", (0, 0))
    assert make("install")[1]
    build = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["hatch"]["build"]
    shared = (ROOT / name for name in build["targets"]["wheel"]["shared-data"])
    copied = {path for each in shared for path in (each, *each.rglob("*")) if path.is_file()}
    assert copied == {path for pattern in install_gpulab.COPIED for path in ROOT.glob(pattern)}


def test_a_learner_gets_none_of_the_tools(make):
    assert make("lab")[1] == [("uv pip", "cuda-13.0.txt --editable .[cutlass,programs,cupy]")]


def test_an_environment_remembers_its_cuda_and_never_mixes_two(make):
    make("install", "CUDA=12.9")
    assert make("install", smi=H100)[1][0][1].endswith(".[dev,cupy-cu12,gpu-cu12]")
    assert make("lab")[1][0][1].endswith("gpu-cu12]")
    for cuda, complaint in (("13.0", "holds another CUDA than 13.0"), ("11.8", "invalid choice")):
        said, installs = make("install", f"CUDA={cuda}")
        assert complaint in said and not installs


def test_an_old_python_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 10))
    with pytest.raises(SystemExit, match=r"needs Python 3\.11 or newer"):
        install_gpulab.into_an_environment(tmp_path / "venv", None, None, False, True)
    assert not (tmp_path / "venv").exists()


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """Returns what pip was asked for."""

    def run(smi, *packages, upgraded=()):
        script(tmp_path / "nvidia-smi", f"printf '{smi}'")
        script(tmp_path / "python", f'echo "$*" >{tmp_path}/log')
        before = dict.fromkeys(("numpy", *packages), "1")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        monkeypatch.setattr(install_gpulab, "versions", iter([before, before | dict.fromkeys(upgraded, "2")]).__next__)
        monkeypatch.setattr(install_gpulab.metadata, "packages_distributions", lambda: {"numpy": ["numpy"]})
        monkeypatch.setattr(install_gpulab.site, "getsitepackages", list)
        install_gpulab.into_this_python()
        return (tmp_path / "log").read_text().split()[-1]

    return run


@pytest.mark.parametrize(
    ("smi", "there", "extras"),
    [
        ("", "scipy", "cupy"),
        ("", "cupy-cuda12x", "cupy-cu12"),
        (H100, "scipy", "cupy,gpu"),
        (H100, "cupy-cuda12x", "cupy-cu12,gpu-cu12"),
        (H100, "cupy_cuda13x", "cupy,gpu"),
        (OLD_DRIVER, "cupy-backends-helper", "cupy-cu12,gpu-cu12"),
    ],
)
def test_colab_never_gets_a_second_cupy(colab, smi, there, extras, capsys):
    assert colab(smi, "gpulab", there) == f"gpulab[cutlass,{extras}]"
    assert "is ready" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("there", "complaint"),
    [
        (["gpulab", "cupy-cuda11x"], "uninstall -y cupy-cuda11x"),
        (["gpulab", "cupy-cuda12x", "cupy-cuda13x"], "uninstall -y cupy-cuda12x cupy-cuda13x"),
        ([], "Install gpulab itself first"),
    ],
)
def test_colab_is_told_what_is_in_the_way(colab, tmp_path, there, complaint):
    with pytest.raises(SystemExit, match=complaint):
        colab(H100, *there)
    assert not (tmp_path / "log").exists()


def test_colab_restarts_only_for_a_package_that_is_in_memory(colab, capsys):
    colab("", "gpulab", "scipy", upgraded=["numpy", "scipy"])
    assert "restart the session, which still has the old numpy in" in capsys.readouterr().out
