"""Has the compiler leave a note of each index into a row, as in `tile[r][c]`, for the simulator to check."""

import re

from ..ptx import IndexNote
from .lexer import bare_code

# The compiler knows the row's length. Where the row is only a pointer, that is 0, and there is no note.
HELPERS = r"""
template <class T> struct gpulab_row { static const long long size = 0; };
template <class T, size_t N> struct gpulab_row<T[N]> { static const long long size = N; };
template <class T> struct gpulab_row<T&> : gpulab_row<T> {};
template <class Row, int Note, int Spare> __device__ __forceinline__ long long gpulab_index(long long index) {
    if (gpulab_row<Row>::size)
        asm volatile("// gpulab %0 %1 %2" :: "n"(Note), "l"(index), "l"(gpulab_row<Row>::size + Spare));
    return index;
}
#line 1
"""
NAME = re.compile(r"(?<![\w.\]>])(?:\w+(?:\.|->))*([A-Za-z_]\w*)\s*(?=\[)")


def _subscripts(code: str, position: int) -> list[tuple[int, int]]:
    """Where each [...] of a chain starts and ends, inside its brackets."""
    found = []
    while opening := re.compile(r"\s*\[").match(code, position):
        depth, position = 1, opening.end()
        while depth and position < len(code):
            depth += {"[": 1, "]": -1}.get(code[position], 0)
            position += 1
        found.append((opening.end(), position - 1))
    return found


def _is_declaration(before: str, indices: list[str], is_first_mention: bool) -> bool:
    """A guess. A wrong one costs the notes, and nothing else: one is missing, or the text does not compile."""
    last_word = re.search(r"(\w+)\s*$", before[-80:])
    if re.search(r"#\s*define\s+\w+(\([^)]*\))?[^\n]*$", before[-200:]):
        return False
    if is_first_mention or (last_word and last_word[1] not in ("return", "else")):
        return True
    return before.rstrip().endswith((",", "*", "&", ">", ")")) and not re.search(r"\b[a-z]", "".join(indices))


def with_row_notes(code: str) -> tuple[str, list[IndexNote]]:
    """`code` has no comments. Every line keeps its number."""
    plain = bare_code(code)
    notes, insertions, seen = list[IndexNote](), list[tuple[int, str]](), set[str]()
    for name in NAME.finditer(plain):
        chain, before = _subscripts(plain, name.end()), plain[: name.start()]
        is_first_mention = name[1] not in seen
        seen.add(name[1])
        if len(chain) < 2 or _is_declaration(before, [plain[a:b] for a, b in chain], is_first_mention):
            continue
        is_address = bool(re.search(r"(?<![\w&)\]\s])\s*&\s*$", before[-40:]))  # which may be one past the end
        for axis, (start, end) in enumerate(chain[1:], 1):
            row = name[0].strip() + "[0]" * axis
            insertions += [(start, f"gpulab_index<decltype({row}), {len(notes)}, {int(is_address)}>(("), (end, "))")]
            notes.append(IndexNote("cpp", name[0].strip(), axis, len(chain)))
    for position, text in sorted(insertions, reverse=True):
        code = code[:position] + text + code[position:]
    return f"#line 1000000{HELPERS}{code}", notes


def spelt_out(ptx: str, notes: list[IndexNote]) -> str:
    """C++ can put only a note's number into the PTX."""
    return re.sub(
        r"// gpulab (\d+) (\S+) (\S+)", lambda found: notes[int(found[1])].as_comment(found[2], found[3]), ptx
    )
