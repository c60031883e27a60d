"""Builds sources with nvcc, into a cache, so that the user's folder stays clean."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core import UserError, advice
from .commands import ADVICE, MAX_SECONDS, ended_with_children
from .toolkit import cache_folder, published

MOST_KEPT = 64  # builds
NAMES_A_CARD = re.compile(r"-(arch|gencode|code|-gpu-architecture|-generate-code|-gpu-code)\b")
BUILD_ADVICE = {
    r"undefined reference to .cublas": "It uses cuBLAS: add -lcublas.",
    r"undefined reference to .cu[A-Z]": "That is the driver's API, which needs a GPU and -lcuda.",
    r"undefined reference to .main": "No file has a main function. Name every source file of the program.",
    r"null character": "If the file was saved as UTF-16, save it again as UTF-8.",
    r"cuda_profiler_api.h: No such": 'In the gpulab folder, `pip install ".[programs]"` brings that header.',
} | ADVICE


class DoesNotBuild(UserError):
    """nvcc has already said why."""


def build(arguments: Sequence[str], variables: Mapping[str, str], default_card: str) -> Path:
    """`arguments` are nvcc's. With -o, the program is also copied there."""
    arguments, copy = _without_output(list(arguments))
    arguments += [f"-arch={default_card}"] * (not any(map(NAMES_A_CARD.match, arguments)))
    settings = [
        variables.get(name) for name in ("CUDA_HOME", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN", "CPATH")
    ]
    recipe = repr((arguments, Path.cwd(), settings, Path(variables["CUDA_HOME"], "bin/nvcc").stat().st_mtime))
    (builds := cache_folder() / "builds").mkdir(exist_ok=True)
    folder = builds / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    name = next(
        Path(argument).stem for argument in arguments if not argument.startswith("-") and Path(argument).is_file()
    )
    if not _is_fresh(folder):
        with TemporaryDirectory(dir=builds.parent) as scratch:
            (new := Path(scratch, "new")).mkdir()
            _compile(arguments, variables, new / name, Path(scratch))
            shutil.rmtree(folder, ignore_errors=True)
            published(new, folder)
    folder.touch()
    with suppress(FileNotFoundError):  # another run is tidying up too
        for old in sorted(builds.iterdir(), key=lambda path: -path.stat().st_mtime)[MOST_KEPT:]:
            shutil.rmtree(old, ignore_errors=True)
    if copy:
        try:
            shutil.copy(folder / name, copy)
        except OSError as error:
            raise UserError(f"Cannot write {copy}: {error.strerror}.") from None
    return folder / name


def _without_output(arguments: list[str]) -> tuple[list[str], str | None]:
    for position, argument in enumerate(arguments[:-1]):
        if argument in ("-o", "--output-file"):
            return arguments[:position] + arguments[position + 2 :], arguments[position + 1]
    return arguments, None


def _digests(files: list[str]) -> dict[str, str | None]:
    return {
        file: hashlib.sha256(Path(file).read_bytes()).hexdigest() if Path(file).is_file() else None for file in files
    }


def _is_fresh(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        inputs = json.loads((folder / ".inputs").read_bytes())
        return bool(_digests(list(inputs)) == inputs)
    return False


def _compile(arguments: list[str], variables: Mapping[str, str], program: Path, scratch: Path) -> None:
    named = _digests(_named_inputs(arguments))  # first, in case one is saved while nvcc works
    with (scratch / "headers").open("a+") as headers, (scratch / "log").open("w+", errors="replace") as log:
        # gcc lists there the headers that it reads. The variable cannot hold a path with a space.
        added = {"TMPDIR": str(scratch), "DEPENDENCIES_OUTPUT": f"/dev/fd/{headers.fileno()}"}
        command = ["nvcc", *arguments, "-o", str(program)]
        nvcc = subprocess.Popen(
            command,
            env={**variables, **added},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[headers.fileno()],
        )
        with ended_with_children(nvcc):
            try:
                nvcc.wait(MAX_SECONDS)
            except subprocess.TimeoutExpired:
                raise UserError(f"nvcc did not finish in {MAX_SECONDS} seconds.") from None
    output = (scratch / "log").read_text(errors="replace")
    print(output, end="", file=sys.stderr)
    if nvcc.returncode:
        raise DoesNotBuild(f"nvcc could not build the program.{advice(BUILD_ADVICE, output)}")
    if not program.is_file() or not program.stat().st_mode & 0o100:
        raise UserError("With these options nvcc makes no program to run. Leave out -c, -ptx and the like.")
    listed = re.findall(r"(?:\\.|[^\s\\])+", (scratch / "headers").read_text(errors="surrogateescape"))
    files = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in listed}
    theirs = str(scratch), variables["CUDA_HOME"]
    inputs = _digests([file for file in files if not file.startswith(theirs) and Path(file).is_file()]) | named
    program.with_name(".inputs").write_text(json.dumps(inputs))


def _named_inputs(arguments: list[str]) -> list[str]:
    """Files on the command line, and the static libraries that -l could find through -L."""
    line = "\0".join(["", *arguments])
    folders, names = (re.findall(rf"\0-{option}\0?([^\0]+)", line) for option in "Ll")
    libraries = [f"{folder}/lib{name}.a" for folder in folders for name in names]
    return [argument for argument in arguments if len(argument) < 4096 and Path(argument).is_file()] + libraries
