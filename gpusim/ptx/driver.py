"""What a GPU's driver gives to every kernel: malloc and free, and some shared memory for cooperative groups.

They are written in PTX, so that the interpreter and the engine both run them, and can undo them like any other code.
The heap's limit counts the bytes that are in use. They lie in a larger arena, in chunks whose sizes are powers of two,
and each size has a stack of the chunks that were freed. A push or a pop never retries, since thousands of threads may
do it in step. It lies in one basic block, which no other can interrupt.

A spare unit follows each chunk. A unit's mark says how many of its last bytes lie past the end of an allocation, or
that it is the first unit of a chunk that was freed.
"""

from .parser import parse
from .syntax import TYPES, Module, Variable

RESERVED_SHARED = Variable("%reserved_smem_offset_1", "shared", TYPES["b8"], 288)
TILE_BARRIERS = range(0, 20, 4)  # the words of it by which tiles of several warps meet. They start as 0

USUAL_HEAP_BYTES, ARENA_BYTES = 2**23, 2**27
UNIT_BITS = 6  # the smallest chunk is one unit
UNIT, UNITS = 1 << UNIT_BITS, ARENA_BYTES >> UNIT_BITS
MARKS, FREED = "malloc_marks", 2 * UNIT
ARENA, ACCOUNT = "malloc_arena", "malloc_account"
ACCOUNT_FIELDS = ("limit", "in_use", "failures", "arena_used")
LIMIT, IN_USE, FAILURES, ARENA_USED = range(0, 32, 8)

# From %size: the number of its stack, and in %height and %stack, the addresses of that stack's height and bottom.
_FIND_STACK = f"""
    sub.u64 %t, %size, 1;
    shr.u64 %t, %t, {UNIT_BITS};
    clz.b64 %order, %t;
    sub.u32 %order, 64, %order;
    mov.u64 %height, malloc_heights;
    mad.wide.u32 %height, %order, 4, %height;
    shr.u32 %n, {UNITS}, %order;
    mov.u64 %stack, malloc_stacks;
    mad.wide.u32 %stack, %n, 4, %stack;
"""
# From %unit, and the size that was asked for in %asked: the addresses of the first unit's mark, and of the end's.
_FIND_MARKS = f"""
    mov.u64 %first, {MARKS};
    mad.wide.u32 %first, %unit, 4, %first;
    shr.u32 %n, %asked, {UNIT_BITS};
    mad.wide.u32 %last, %n, 4, %first;
"""
LIBRARY = parse(f"""
.global .b8 {ARENA}[{ARENA_BYTES}];
.global .u64 {ACCOUNT}[4] = {{{USUAL_HEAP_BYTES}}};
.global .u32 malloc_sizes[{UNITS}];
.global .u32 {MARKS}[{UNITS}];
.global .s32 malloc_heights[32];
.global .u32 malloc_stacks[{2 * UNITS}];
.func (.param .b64 result) malloc(.param .b64 size)
{{
    .reg .b64 %size, %limit, %start, %height, %stack, %first, %last, %t;
    .reg .b32 %order, %n, %unit, %asked;
    .reg .pred %p;
    ld.param.u64 %size, [size];
    ld.global.u64 %limit, [{ACCOUNT}+{LIMIT}];
    setp.gt.u64 %p, %size, %limit;
    @%p bra fail;
    max.u64 %size, %size, 1;
    cvt.u32.u64 %asked, %size;
    add.u64 %size, %size, 15;
    and.b64 %size, %size, -16;
    atom.global.add.u64 %t, [{ACCOUNT}+{IN_USE}], %size;
    add.u64 %t, %t, %size;
    setp.gt.u64 %p, %t, %limit;
    neg.s64 %t, %size;
    selp.b64 %t, %t, 0, %p;
    red.global.add.u64 [{ACCOUNT}+{IN_USE}], %t;
    @%p bra fail;
    setp.gt.u64 %p, %size, {ARENA_BYTES};
    @%p trap.heap;
    {_FIND_STACK}
    atom.global.add.s32 %n, [%height], -1;
    red.global.max.s32 [%height], 0;
    setp.gt.s32 %p, %n, 0;
    max.s32 %n, %n, 1;
    mad.wide.u32 %t, %n, 4, %stack;
    atom.acquire.gpu.global.or.b32 %unit, [%t+-4], 0;
    @%p bra found;
    shl.b64 %t, {UNIT}, %order;
    add.u64 %t, %t, {UNIT};
    atom.global.add.u64 %start, [{ACCOUNT}+{ARENA_USED}], %t;
    add.u64 %t, %start, %t;
    setp.gt.u64 %p, %t, {ARENA_BYTES};
    @%p trap.heap;
    shr.u64 %start, %start, {UNIT_BITS};
    cvt.u32.u64 %unit, %start;
found:
    mov.u64 %t, malloc_sizes;
    mad.wide.u32 %t, %unit, 4, %t;
    atom.global.exch.b32 %n, [%t], %asked;
    {_FIND_MARKS}
    atom.global.exch.b32 %n, [%first], 0;
    and.b32 %n, %asked, {UNIT - 1};
    sub.u32 %n, {UNIT}, %n;
    atom.global.exch.b32 %n, [%last], %n;
    mov.u64 %start, {ARENA};
    mad.wide.u32 %start, %unit, {UNIT}, %start;
    st.param.b64 [result], %start;
    ret;
fail:
    red.global.add.u64 [{ACCOUNT}+{FAILURES}], 1;
    st.param.b64 [result], 0;
    ret;
}}
.func free(.param .b64 pointer)
{{
    .reg .b64 %size, %start, %height, %stack, %first, %last, %t;
    .reg .b32 %order, %n, %unit, %asked;
    .reg .pred %p;
    ld.param.u64 %start, [pointer];
    setp.eq.u64 %p, %start, 0;
    @%p bra done;
    mov.u64 %t, {ARENA};
    xor.b64 %start, %start, %t;
    and.b64 %t, %start, {~(ARENA_BYTES - UNIT)};
    setp.ne.u64 %p, %t, 0;
    @%p trap.foreign;
    shr.u64 %start, %start, {UNIT_BITS};
    cvt.u32.u64 %unit, %start;
    mov.u64 %t, malloc_sizes;
    mad.wide.u32 %t, %unit, 4, %t;
    atom.global.exch.b32 %asked, [%t], 0;
    setp.eq.u32 %p, %asked, 0;
    @%p trap.freed;
    {_FIND_MARKS}
    atom.global.exch.b32 %n, [%last], 0;
    atom.global.exch.b32 %n, [%first], {FREED};
    cvt.u64.u32 %size, %asked;
    add.u64 %size, %size, 15;
    and.b64 %size, %size, -16;
    neg.s64 %t, %size;
    red.global.add.u64 [{ACCOUNT}+{IN_USE}], %t;
    {_FIND_STACK}
    atom.release.gpu.global.add.s32 %n, [%height], 1;
    mad.wide.u32 %t, %n, 4, %stack;
    atom.global.exch.b32 %n, [%t], %unit;
done:
    ret;
}}
""")
# The handle of a graph's condition is the address of a word in global memory.
GRAPH_CONTROL = parse("""
.func cudaGraphSetConditional(.param .b64 handle, .param .b32 value)
{
    .reg .b64 %at;
    .reg .b32 %value;
    ld.param.u64 %at, [handle];
    ld.param.u32 %value, [value];
    st.global.u32 [%at], %value;
    ret;
}
""")


def as_the_drivers(library: Module) -> None:
    for function in library.functions.values():
        for instruction in function.body:
            instruction.ptx_line = 0  # these are no lines of the kernel's own PTX


as_the_drivers(LIBRARY)
