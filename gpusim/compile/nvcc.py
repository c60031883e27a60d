"""Builds sources with nvcc, into a cache, so that the user's folder stays clean."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import UserError
from .commands import ADVICE, MAX_SECONDS, ended_with_children
from .complaints import advice
from .toolkit import BUILD_BYTES, cache_folder, check_room, published, writing_the_cache

MOST_KEPT = 64  # builds
INPUTS_VERSION = 2  # of what a build's list of inputs takes in
FLAGS = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
NAMES_A_CARD = re.compile(r"-(arch|gencode|code|-gpu-architecture|-generate-code|-gpu-code)\b")
HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*[<"]([^>"\0]+)')
BUILD_ADVICE = {
    r"undefined reference to .cublas": "It uses cuBLAS: add -lcublas.",
    r"undefined reference to .cu[A-Z]": "That is the driver's API, which needs a GPU and -lcuda.",
    r"undefined reference to .main": "No file has a main function. Name every source file of the program.",
    r"null character": "If the file was saved as UTF-16, save it again as UTF-8.",
    r"cuda_profiler_api.h: No such": 'In the gpulab folder, `pip install ".[programs]"` brings that header.',
} | ADVICE


class DoesNotBuild(UserError):
    """nvcc has already said why."""


@writing_the_cache()
def build(arguments: Sequence[str], variables: Mapping[str, str], default_card: str) -> Path:
    """`arguments` are nvcc's. With -o, the program is also copied there."""
    arguments, copy = _without_output(list(arguments))
    arguments += [f"-arch={default_card}"] * (not any(map(NAMES_A_CARD.match, arguments)))
    settings = [variables.get(name) for name in ("CUDA_HOME", "NVCC_CCBIN", *FLAGS, *SEARCH_PATHS)]
    compilers = [
        Path(found).stat().st_mtime for name in ("nvcc", "gcc") if (found := shutil.which(name, path=variables["PATH"]))
    ]
    recipe = repr((INPUTS_VERSION, arguments, Path.cwd(), settings, compilers))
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
    else:
        print((folder / ".log").read_text(errors="replace"), end="", file=sys.stderr)  # its warnings still hold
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
        file: hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else None for file in files
    }


def _is_fresh(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        inputs = json.loads((folder / ".inputs").read_bytes())
        return bool(_digests(list(inputs)) == inputs)
    return False


def _compile(arguments: list[str], variables: Mapping[str, str], program: Path, scratch: Path) -> None:
    started, said = scratch.stat().st_mtime_ns, program.with_name(".log")  # by the clock that dates files
    with (scratch / "headers").open("a+") as headers, said.open("w") as log:
        # gcc lists there every header that it reads. The variable cannot hold a path with a space.
        added = {"TMPDIR": str(scratch), "SUNPRO_DEPENDENCIES": f"/dev/fd/{headers.fileno()}"}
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
    output = said.read_text(errors="replace")
    if nvcc.returncode:
        check_room(output, BUILD_BYTES)
    print(output, end="", file=sys.stderr)
    if nvcc.returncode:
        raise DoesNotBuild(f"nvcc could not build the program.{advice(BUILD_ADVICE, output)}")
    if not program.is_file() or not program.stat().st_mode & 0o100:
        raise UserError("With these options nvcc makes no program to run. Leave out -c, -ptx and the like.")
    listed = re.findall(r"(?:\\.|[^\s\\])+", (scratch / "headers").read_text(errors="surrogateescape"))
    files = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in listed}
    read = [file for file in files if not file.startswith(str(scratch)) and os.path.isfile(file)]
    inputs = _digests(_inputs(arguments, variables, read))
    now = time.time_ns()
    if not any(digest and started < os.stat(file).st_mtime_ns <= now for file, digest in inputs.items()):
        program.with_name(".inputs").write_text(json.dumps(inputs))  # or else one was saved while nvcc worked


def _inputs(arguments: list[str], variables: Mapping[str, str], headers: list[str]) -> list[str]:
    """The files that were read, and those that would have been read in their place, if they had been there."""
    flags = (word for name in FLAGS for word in variables.get(name, "").split())
    words = [*arguments, *(part for word in (*arguments, *flags) for part in re.split("[,=]", word))]
    named = {re.sub(r"^-(I|L|isystem|iquote)", "", word) for word in words}
    own = [
        file
        for file in (*headers, *filter(os.path.isfile, named))
        if not file.startswith(("/usr/", variables["CUDA_HOME"]))
    ]
    searched = {folder for name in SEARCH_PATHS for folder in variables.get(name, "").split(os.pathsep)}
    folders = {*filter(os.path.isdir, named | searched), *(os.path.dirname(file) for file in own)}
    folders = {folder for folder in folders if not folder.startswith(variables["CUDA_HOME"])}
    # gcc does not say how an #include spelt a header, nor which ones it looked for in vain.
    sought = {"/".join(file.split("/")[-depth:]) for file in headers for depth in (1, 2, 3)}
    sought.update(os.fsdecode(name) for file in own for name in HAS_INCLUDE.findall(Path(file).read_bytes()))
    libraries = re.findall(r"\0(?:-l|--library)\0?([^\0]+)", "\0".join(["", *words]))
    sought.update(f"lib{name}.{suffix}" for name in libraries for suffix in ("a", "so"))
    theirs = [file for file in headers if not file.startswith(variables["CUDA_HOME"])]
    return [*own, *theirs, *(os.path.join(folder, name) for folder in folders for name in sought)]
