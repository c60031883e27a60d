"""What a process that runs or replays a student's code may read, write and use."""

import os
import re
import resource
import shutil
import site
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from gpulab.core import KERNELS, course_folder
from gpusim.cache import private_folder, root, shared_folder
from gpusim.errors import UserError
from gpusim.host import PACKAGES

from ..lessons import companions, is_own, lessons
from .marks import MarkingSettings
from .rights import Files, Rule, Scope, call, can_refuse, go_offline, restrict

MAX_FILE_BYTES = 512 * 2**20
READ = Files.EXECUTE | Files.READ_FILE | Files.READ_DIR
# No links and no pipes, with which a student could lead the marker to another file, or keep it waiting.
WRITE = Files.WRITE_FILE | Files.TRUNCATE | Files.REMOVE_DIR | Files.REMOVE_FILE | Files.REFER
WRITE |= Files.MAKE_DIR | Files.MAKE_REG | Files.MAKE_SOCK | Files.RESOLVE_UNIX
# The simulator reaches a C program's memory through /proc. Landlock keeps it from that of any process outside.
PROGRAMS_MEMORY = Path("/proc"), Files.WRITE_FILE
DEVICES = [(Path("/dev", name), READ | WRITE) for name in ("null", "zero", "full", "random", "urandom")]
SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "proc", "sys", "nix/store")
# Not all of an installation's folder, which may be a home, or hold the course's marks.
INSTALLED = re.compile(r"bin|lib(32|64|exec)?|include|etc|nvvm|targets|conda-meta|pyvenv\.cfg|.*-linux-gnu")
SEARCH_PATHS = (
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "PYTHONPYCACHEPREFIX",
)
# The instructor's other variables may hold passwords.
PASSED_ON = re.compile(
    rf"PATH|LANG|TZ|USER|LOGNAME|{'|'.join(SEARCH_PATHS)}|CONDA_PREFIX|(LC_|CUDA|NVCC|NUMBA|PYTHON).*"
)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
ENVIRONMENT = {"GPULAB_BACKEND": "sim", "GPULAB_STRICT": "0", "TQDM_DISABLE": "1", **ONE_THREAD}
ENVIRONMENT["CCACHE_DISABLE"] = "1"  # where gcc is ccache, it would fail to write to its own cache
OUT_OF_REACH = {
    "other programs' Unix sockets": Files.RESOLVE_UNIX,
    "signals to other processes": Scope.SIGNAL,
}
CAPABILITIES_VERSION, OPEN_ANY_FILE = 0x20080522, 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH


def can_confine() -> bool:
    return can_refuse(Files.WRITE_FILE)


def in_force(is_confined: bool) -> str:
    if not is_confined:
        return "Not confined: the students' code can read, change and reach whatever you can."
    if not can_confine():
        raise UserError(
            "This machine cannot confine the students' code, which could then read or delete your files. That needs "
            "Linux 5.13 or newer, with Landlock switched on. To mark all the same, add --unconfined."
        )
    cannot = [what for what, right in OUT_OF_REACH.items() if can_refuse(right)]
    can = [what for what in OUT_OF_REACH if what not in cannot]
    line = "Confined by Landlock: a student's code reads only installed software and its own copy"
    line += ", and writes only to that copy."
    line += f" Refused: {', '.join(['the network (TCP and UDP)', *cannot])}."
    can += ["emptying a file with truncate()"] * (not can_refuse(Files.TRUNCATE))
    return line + f" Still possible on this version of Linux: {', '.join(can)}." * bool(can)


def shared_caches() -> list[Path]:
    """The grader fills them before it marks, and students' code only reads them."""
    return [root(), user_cache_path("matplotlib")]


def passed_on(is_confined: bool) -> dict[str, str]:
    """Those of this process's variables that a student's may have."""
    variables = {name: value for name, value in os.environ.items() if not is_confined or PASSED_ON.fullmatch(name)}
    return variables | {"XDG_CACHE_HOME": str(user_cache_path()), "PYTHONUSERBASE": site.getuserbase()} | ENVIRONMENT


def _is_installed(folder: Path) -> bool:
    """Otherwise it is on Python's path as a checkout is, and may hold anything."""
    libraries = (Path(prefix, lib).resolve() for prefix in (sys.prefix, sys.base_prefix) for lib in ("lib", "lib64"))
    return not folder.is_dir() or any(map(folder.is_relative_to, libraries)) or any(folder.glob("*.dist-info"))


def _modules(folder: Path) -> list[Path]:
    return [*folder.glob("*.py"), *folder.glob("*.so"), *(path.parent for path in folder.glob("*/__init__.py"))]


def _software() -> Iterator[Path]:
    tools = (shutil.which(tool) for tool in ("gcc", "g++", "as", "ld", "make", "nvcc"))
    named = sys.prefix, sys.base_prefix, *map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
    prefixes = [*map(Path, filter(None, named)), *(Path(tool).resolve().parent.parent for tool in tools if tool)]
    yield from (path for prefix in prefixes for path in prefix.glob("*") if INSTALLED.fullmatch(path.name))
    searched = (Path(part) for name in SEARCH_PATHS for part in os.environ.get(name, "").split(os.pathsep))
    yield from (path for path in searched if path.is_absolute() and path not in (Path.home(), Path.cwd()))
    yield from (Path("/", name) for name in SYSTEM)
    yield from (*PACKAGES, course_folder(), course_folder() / "exercises", KERNELS)
    gpulabs, matplotlibs = shared_caches()
    yield from (matplotlibs, shared_folder(), *gpulabs.glob("cuda-*"))  # the rest of gpulab's may hold solutions


def for_students(own: Path) -> dict[str, str]:
    """What an instructor's exercises may need: the files that students are handed as they stand."""
    files = {Path(path.name): path for path in own.glob("*.exercises.py")}
    for lesson in filter(is_own, lessons(own)):
        files |= {place: path for place, path in companions(lesson).items() if b" SOLUTION" not in path.read_bytes()}
    return {str(place): str(path) for place, path in files.items()}


def _around(path: Path, private: Sequence[Path]) -> Iterator[Rule]:
    """A rule covers all that is below its folder, so one that holds something private is allowed piece by piece."""
    if not (inside := [other for other in private if other != path and other.is_relative_to(path)]):
        yield path, READ
    elif path.is_dir():
        yield path, Files.READ_DIR
        for entry in (entry for entry in path.glob("*") if entry not in inside and not entry.is_symlink()):
            yield from _around(entry, inside)


def _link(files: Mapping[Path, Path], folder: Path) -> None:
    """To find files by name, Python lists their folder. This one shows it these and no others."""
    folder.mkdir()
    for place, path in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).symlink_to(path)


def _give_up_being_root() -> None:
    """Root could stop the machine, or set its clock. It may still need to open packages that another user owns."""
    header = struct.pack("Ii", CAPABILITIES_VERSION, 0)
    try:
        call("capset", header, struct.pack("6I", OPEN_ANY_FILE, OPEN_ANY_FILE, 0, 0, 0, 0))
    except PermissionError:  # it never had that right
        call("capset", header, bytes(24))


class Confinement:
    """For one submission, whose copy is `work` in `scratch`."""

    def __init__(self, scratch: Path, settings: MarkingSettings, handed_out: Mapping[str, str]) -> None:
        """`handed_out` is from `for_students`, which reads solutions, and so is called in another process."""
        self.settings, self.scratch = settings, scratch
        self.own_folder = settings.own_folder  # as the student's processes see it
        self._variables, self.software = passed_on(settings.is_confined), list[Path]()
        if settings.is_confined:
            self._find_what_is_readable({Path(place): Path(path) for place, path in handed_out.items()})

    def _find_what_is_readable(self, handed_out: Mapping[Path, Path]) -> None:
        on_path = [Path(entry).resolve() for entry in sys.path]
        checkouts = [folder for folder in on_path if not _is_installed(folder)]
        installed = [folder for folder in on_path if folder not in checkouts]
        modules = {Path(path.name): path for folder in reversed(checkouts) for path in _modules(folder)}
        _link(modules, linked := self.scratch / "modules")
        given = (Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._variables["PYTHONPATH"] = os.pathsep.join(map(str, [linked, *(f for f in given if f in installed)]))
        self.software = [*_software(), *installed, linked, *modules.values()]
        if self.own_folder:
            _link(handed_out, linked := self.scratch / "own")
            self.own_folder, self.software = linked, [*self.software, linked, *handed_out.values()]
        secrets = (path for pattern in ("*", "*/*") for path in Path("/etc").glob(pattern))  # which root could read
        private = [path for path in secrets if not path.lstat().st_mode & 0o004]
        private += [*checkouts, Path.home(), Path.cwd(), self.scratch.parent, *map(Path, self.settings.private)]
        private = [path.resolve() for path in (*private, private_folder())]
        self._readable = [
            rule for path in {path.resolve() for path in self.software} for rule in _around(path, private)
        ]

    def move_to(self, home: Path) -> None:
        """Gives this process the surroundings of a student's, so that code that tidies ~ or /tmp finds its own."""
        (temporary := home / "tmp").mkdir(parents=True, exist_ok=True)
        os.environ.clear()
        os.environ.update(self._variables, HOME=str(home), TMPDIR=str(temporary))
        os.chdir(home)
        tempfile.tempdir = None
        if self.settings.is_confined:
            sys.path.insert(0, str(self.scratch / "modules"))
            sys.path_importer_cache.clear()  # which lists folders that are about to be closed to it

    def restrict(self, writable: Iterable[Path], *more: Rule) -> None:
        """A process that does so can no longer signal or inspect the one that started it."""
        if self.settings.is_confined:
            restrict([*self._readable, *DEVICES, *((path, READ | WRITE) for path in writable), *more])
            go_offline()
            _give_up_being_root()

    def enter(self, writable: Iterable[Path], *more: Rule) -> None:
        """As `restrict`, and with limits on memory and on the size of a file."""
        self.restrict(writable, *more)
        limits = {
            resource.RLIMIT_DATA: int(self.settings.gibibytes * 2**30),
            resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            if not 0 <= resource.getrlimit(kind)[1] < limit:  # a cluster may have set a lower one already
                resource.setrlimit(kind, (limit, limit))
