"""From addresses in the host's code to lines of the user's source."""

import os
import re
import subprocess
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ...findings import Site
from ..elf import function_offsets, variable_sizes, writable_ranges

SYSTEMS = re.compile(r"/(gpulab-lib[\w-]+|libc|libstdc\+\+|ld-[\w-]+)\.so")
NOT_THE_USERS = re.compile(
    r"^/usr/(include|lib)|/include/(cccl|crt|cuda|cub|thrust|nv)/|/tmpxft_|__nv_nvrtc_|^\?\?|^<|^\./"
)


class _Mapping(NamedTuple):
    start: int
    end: int
    path: str


class CallFrame(NamedTuple):
    function: str  # as C++ spells it in full
    site: Site | None  # None in a library's header

    @property
    def name(self) -> str:
        """Without its namespace, class, template arguments or parameters."""
        spelt = self.function.replace("(anonymous namespace)", "")
        while (simpler := re.sub(r"<[^<>]*>", "", spelt)) != spelt:
            spelt = simpler
        return re.split(r"::| ", spelt.partition("(")[0])[-1]


class Symboliser:
    def __init__(self, pid: int, toolkit: str) -> None:
        self._pid, self._mappings = pid, list[_Mapping]()
        self._theirs = tuple(
            {f"{toolkit}/include/", f"{toolkit}/bin/", f"{Path(toolkit, 'include/crt').resolve().parent}/"}
        )
        self._lines_at = cache(self._lines_at)  # type: ignore[method-assign]
        self._variable_sizes, self._function_offsets = cache(variable_sizes), cache(function_offsets)
        self._seen: set[int] = {0}

    def site(self, file: str, line: int) -> Site | None:
        """None if the line is in a library's header."""
        if not (file and line) or file.startswith(self._theirs) or NOT_THE_USERS.search(file):
            return None
        return Site(line, text_of(file)[line - 1].rstrip() if line <= len(text_of(file)) else "", file)

    def note(self, frames: tuple[int, ...]) -> None:
        """While the program is alive, since a frame may be looked up after its end."""
        if not self._seen.issuperset(frames):
            if not all(map(self.mapping_of, set(frames) - self._seen)):
                self._mappings = self.mappings()
            self._seen.update(frames)

    def mappings(self) -> list[_Mapping]:
        rows = re.findall(
            r"(?m)^(\w+)-(\w+)(?: +\S+){4} +(.+)$", Path(f"/proc/{self._pid}/maps").read_text(errors="replace")
        )
        return [_Mapping(int(start, 16), int(end, 16), path) for start, end, path in rows]

    def mapping_of(self, address: int) -> _Mapping | None:
        return next((mapping for mapping in self._mappings if mapping.start <= address < mapping.end), None)

    def of(self, frames: tuple[int, ...], other_than: Site | None = None) -> Site:
        """The innermost line of the user's. Each frame is an address just after a call."""
        sites = (self.site(file, line) for frame in frames for _, file, line in self._lines_at(frame - 1))
        return next((site for site in sites if site and site != other_than), other_than or Site())

    def frames(self, frames: tuple[int, ...]) -> list[CallFrame]:
        """The functions that are under way, inlined ones too, from the innermost."""
        return [
            CallFrame(name, self.site(file, line)) for frame in frames for name, file, line in self._lines_at(frame - 1)
        ]

    def size_of_variable(self, address: int) -> int | None:
        """If a global or static array of the program's starts at this very address."""
        program, base, ranges = self._program
        is_among_them = any(address - base in addresses for addresses in ranges)  # a long table is slow to read
        return self._variable_sizes(program).get(address - base) if is_among_them else None

    def address_of(self, library: Path, function: str) -> int:
        """In a library that the program has loaded."""
        return self._base_of(str(library.resolve())) + self._function_offsets(library)[function]

    @cached_property
    def _program(self) -> tuple[Path, int, list[range]]:
        """Its file, the address at which that is loaded, and where in it the variables lie."""
        program = os.readlink(f"/proc/{self._pid}/exe")
        return Path(program), self._base_of(program), writable_ranges(Path(program))

    def _base_of(self, path: str) -> int:
        with open(path, "rb") as file:
            is_movable = file.read(17)[16] == 3  # ET_DYN
        return min(mapping.start for mapping in self._mappings if mapping.path == path) * is_movable

    def _lines_at(self, address: int) -> list[tuple[str, str, int]]:
        mapping = self.mapping_of(address)
        if not mapping or SYSTEMS.search(mapping.path) or not os.path.isfile(mapping.path):
            return []
        # pyelftools would take over ten times as long to read the lines and inlined calls of even a small program.
        command = (
            "addr2line",
            "--inlines",
            "--functions",
            "--demangle",
            "--exe",
            mapping.path,
            hex(address - self._base_of(mapping.path)),
        )
        found = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        return [(name, file, int(line or 0)) for name, file, line in re.findall(r"(.*)\n(.+):(?:(\d+)|\?).*\n", found)]


def text_of(file: str) -> list[str]:
    return _text(file, Path(file).stat().st_mtime_ns) if Path(file).is_file() else []


@lru_cache(maxsize=64)
def _text(file: str, saved_at: int) -> list[str]:
    return Path(file).read_text("utf-8-sig", "replace").split("\n")
