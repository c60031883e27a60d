"""What a GPU's driver gives to every kernel: malloc and free, and some shared memory for cooperative groups."""

from .parser import parse
from .syntax import TYPES, Variable

HEAP_BYTES = 2**25  # four times a GPU's usual heap, since this one never uses a byte twice
RESERVED_SHARED = Variable("%reserved_smem_offset_1", "shared", TYPES["b8"], 288)
TILE_BARRIERS = range(0, 20, 4)  # the words of it by which tiles of several warps meet. They start as 0
LIBRARY = parse(f"""
.global .b8 malloc_heap[{HEAP_BYTES}];
.global .u64 malloc_used;
.func (.param .b64 result) malloc(.param .b64 size)
{{
    .reg .b64 %size, %start, %end, %base;
    .reg .pred %is_full;
    ld.param.u64 %size, [size];
    add.u64 %size, %size, 15;
    and.b64 %size, %size, -16;
    atom.global.add.u64 %start, [malloc_used], %size;
    add.u64 %end, %start, %size;
    setp.gt.u64 %is_full, %end, {HEAP_BYTES};
    @%is_full trap.heap;
    mov.u64 %base, malloc_heap;
    add.u64 %base, %base, %start;
    st.param.b64 [result], %base;
    ret;
}}
.func free(.param .b64 pointer) {{ ret; }}
""")
for _function in LIBRARY.functions.values():
    for _instruction in _function.body:
        _instruction.ptx_line = 0  # these are no lines of the kernel's own PTX
