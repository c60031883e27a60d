"""Installs gpulab with the packages that suit this machine's card: into .venv, or with --here, into this Python."""

# It runs before anything is installed, and perhaps on an old Python, so it uses the standard library alone.
from __future__ import annotations

import argparse
import re
import site
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
IS_WINDOWS = sys.platform == "win32"
UV = "uv==0.14.0"
# Even an editable install copies these, so a change to one needs another.
COPIED = ("gpulab/notebook/*.json", "gpulab/notebook/labextension/*.json", "gpulab/notebook/labextension/static/*")


def output_of(*command: object) -> str | None:
    """None if it fails."""
    try:
        return subprocess.check_output([*map(str, command)], stderr=subprocess.DEVNULL, text=True, errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None


def succeeds(*command: object) -> bool:
    return not subprocess.call([*map(str, command)], cwd=ROOT)


def needs_cuda_12(driver: str, capability: str) -> bool:
    return int(driver.split(".")[0]) < 580 or float(capability) < 7.5


def cuda_for_the_cards() -> str | None:
    """None if there is no working driver."""
    listed = output_of("nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader")
    cards = re.findall(r"(?m)^(\d[\d.]*), *(\d+\.\d+)", listed or "")
    return ("12.9" if any(needs_cuda_12(*card) for card in cards) else "13.0") if cards else None


def extras_for(cuda: str, has_gpu: bool) -> list[str]:
    return [extra + "-cu12" * (cuda == "12.9") for extra in ["cupy", "gpu"][: 1 + has_gpu]]


def into_an_environment(venv: Path, cuda: str | None, gpu: str | None, for_tests: bool, may_use_uv: bool) -> None:
    """An install leaves a file that names its choices, so that later commands need not repeat them."""
    held, wanted = [path.name for path in venv.glob(".gpulab-*")], cuda_for_the_cards()
    cuda = cuda or ("12.9" if wanted == "12.9" or any("12.9" in name for name in held) else "13.0")
    gpu = gpu or ("yes" if wanted or any(name.endswith("-yes") for name in held) else "no")
    if any(cuda not in name for name in held):
        sys.exit(f"{venv} holds another CUDA than {cuda}. Delete it, or choose another folder with VENV= or --venv.")
    done = venv / f".gpulab-{cuda}-{'' if for_tests else 'lessons-'}{gpu}"
    inputs = (path for pattern in ("pyproject.toml", "requirements/*", *COPIED) for path in ROOT.glob(pattern))
    if not IS_WINDOWS and done.exists() and all(path.stat().st_mtime <= done.stat().st_mtime for path in inputs):
        return

    python = venv.absolute() / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")
    pip = python, "-m", "pip"
    if (settings := output_of(*pip, "config", "list")) is None:
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit("gpulab needs Python 3.11 or newer. Name one, as in: make lab PYTHON=python3.12")
        if not succeeds(sys.executable, "-m", "venv", venv.absolute()):
            sys.exit(f"Python could not make the environment {venv}.")
        settings = output_of(*pip, "config", "list")
    extras = ["dev"] if for_tests else ["cutlass"] if IS_WINDOWS else ["cutlass", "programs"]
    project = f".[{','.join(extras + extras_for(cuda, gpu == 'yes'))}]"
    # An editable install is a path in a text file, which Python 3.11 misreads on Windows unless it is all ASCII.
    request = "--constraint", f"requirements/cuda-{cuda}.txt", *["--editable"] * (not IS_WINDOWS), project
    # uv takes a quarter of pip's time. It does not read pip's settings, so an index of your own is left to pip.
    by_uv = (
        may_use_uv
        and not re.search(r"\.(index-url|no-index)=", settings or "")
        and succeeds(*pip, "install", "--quiet", "--no-compile", UV)
        and succeeds(python, "-m", "uv", "pip", "install", "--python", python, "--reinstall-package=gpulab", *request)
    )
    if not (by_uv or succeeds(*pip, "install", "--no-compile", *request)):
        sys.exit("The packages could not be installed, for the reason above.")
    done.touch()


def versions() -> dict[str, str]:
    return {each.metadata["Name"]: each.version for each in reversed(list(metadata.distributions()))}


def into_this_python() -> None:
    """For Colab and its like, where gpulab has been installed without its requirements. Two CuPys break each other,
    so one that is there decides which CUDA it is."""
    before, wanted = versions(), cuda_for_the_cards()
    cupys = [name.replace("_", "-") for name in before if re.fullmatch(r"cupy([-_](cuda|rocm).*)?", name)]
    by_cupy = {"cupy-cuda12x": "12.9", "cupy-cuda13x": "13.0"}
    if len(cupys) > 1 or (cupys and cupys[0] not in by_cupy):
        sys.exit(f"gpulab needs one CuPy, for CUDA 12 or 13. Run `%pip uninstall -y {' '.join(cupys)}` first.")
    if "gpulab" not in before:  # or pip would look for a stranger's package of that name
        sys.exit("Install gpulab itself first, with `pip install --no-deps` and its wheel, folder or git URL.")
    extras = extras_for(by_cupy[cupys[0]] if cupys else wanted or "13.0", bool(wanted))
    print(f"Installing gpulab's requirements, with the extras {' and '.join(extras)}. This takes a minute or two.")
    command = [sys.executable, "-m", "pip", "install", "--quiet", f"gpulab[cutlass,{','.join(extras)}]"]
    if (ran := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(f"The packages could not be installed:\n{ran.stderr}")
    for folder in site.getsitepackages():  # numba-cuda takes its place by a file that Python reads only as it starts
        site.addsitedir(folder)
    after, owners = versions(), metadata.packages_distributions()
    in_use = {owner for module in [*sys.modules] for owner in owners.get(module, ())}
    if stale := sorted(name for name in in_use & before.keys() if before[name] != after.get(name)):
        print(f"Now restart the session, which still has the old {', '.join(stale)} in memory.")
    else:
        print("gpulab is ready.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="The environment, new or existing.")
    parser.add_argument("--cuda", choices=["13.0", "12.9"], help="Default: the one that the card needs.")
    parser.add_argument("--gpu", choices=["yes", "no"], help="Default: whether there is a card.")
    parser.add_argument("--uv", choices=["yes", "no"], default="yes", help="With no, pip installs the packages.")
    parser.add_argument("--dev", action="store_true", help="Add the tools of the tests.")
    parser.add_argument("--here", action="store_true", help="Install into this Python, as on Colab.")
    given = parser.parse_args()
    if sys.platform == "darwin":
        sys.exit("NVIDIA has no compilers for macOS, so use the slim image: see docs/docker.md.")
    if given.here:
        into_this_python()
    else:
        into_an_environment(given.venv, given.cuda, given.gpu, given.dev, given.uv == "yes")


if __name__ == "__main__":
    main()
