"""The symbols of a built program or library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

MAGIC = b"\x7fELF"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        yield ELFFile(file)


def _symbols(elf: Any, table: str) -> Iterator[Any]:
    for section in elf.iter_sections(table):  # a stripped program lacks some
        yield from section.iter_symbols()


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def imported_names(program: Path) -> list[str]:
    with _opened(program) as elf:
        return [symbol.name for symbol in _symbols(elf, "SHT_DYNSYM") if symbol["st_shndx"] == "SHN_UNDEF"]


def needed_libraries(program: Path) -> list[str]:
    with _opened(program) as elf:
        return [tag.needed for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags("DT_NEEDED")]


def function_offsets(library: Path) -> dict[str, int]:
    """Where each lies, before the library is moved to where it is loaded."""
    with _opened(library) as elf:
        return {symbol.name: symbol["st_value"] for symbol in _symbols(elf, "SHT_DYNSYM") if symbol["st_value"]}


def exported_functions(library: Path) -> dict[str, str]:
    """Each with the name of its version."""
    with _opened(library) as elf:
        [numbers], [versions] = elf.iter_sections("SHT_GNU_versym"), elf.iter_sections("SHT_GNU_verdef")
        names = {version["vd_ndx"]: next(spelt).name for version, spelt in versions.iter_versions()}
        return {
            symbol.name: names[number["ndx"]]
            for symbol, number in zip(_symbols(elf, "SHT_DYNSYM"), numbers.iter_symbols(), strict=True)
            if (symbol["st_info"]["type"], symbol["st_info"]["bind"]) == ("STT_FUNC", "STB_GLOBAL")
            and number["ndx"] in names
        }


def writable_ranges(program: Path) -> list[range]:
    """The addresses among which its variables lie, before it is moved to where it is loaded."""
    from elftools.elf.constants import P_FLAGS

    with _opened(program) as elf:
        writable = (segment for segment in elf.iter_segments("PT_LOAD") if segment["p_flags"] & P_FLAGS.PF_W)
        return [range(segment["p_vaddr"], segment["p_vaddr"] + segment["p_memsz"]) for segment in writable]


def variable_sizes(program: Path) -> dict[int, int]:
    """By address, as above."""
    with _opened(program) as elf:
        variables = (symbol for symbol in _symbols(elf, "SHT_SYMTAB") if symbol["st_info"]["type"] == "STT_OBJECT")
        return {symbol["st_value"]: symbol["st_size"] for symbol in variables if symbol["st_size"]}


def section_of(image: BinaryIO, name: str) -> bytes:
    """Empty if there is none."""
    from elftools.elf.elffile import ELFFile

    return bytes(section.data()) if (section := ELFFile(image).get_section_by_name(name)) else b""


def zeroed_variables(library: Path) -> range:
    """The addresses of those that start as zeros, as above."""
    with _opened(library) as elf:
        section = elf.get_section_by_name(".bss")
        return range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
