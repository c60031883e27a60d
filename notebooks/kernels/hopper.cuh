// Hopper's instructions, each under a readable name. Everything here moves or multiplies squares
// of 64 by 64 halves.
#include <cuda_fp16.h>

constexpr int SIDE = 64;

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

// The shuffle changes nothing, but shows the compiler that a warp agrees, which saves instructions.
__device__ int warpgroup() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }

// TMA and wgmma both know this swizzle, which is the one that the rung mma works out by hand.
struct alignas(1024) Square {
    half values[SIDE][SIDE];
    __device__ half& at(int row, int col) { return values[row][col ^ row % 8 * 8]; }
};

// TMA and wgmma reach shared memory by a road of their own. This shows them a thread's writes.
__device__ void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// ---- Barriers

// A round ends when enough threads have arrived, and all the bytes that they expect have landed.
struct Barrier {
    unsigned long long state;

    __device__ void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address(this)), "r"(arrivals));
        publish();
    }
    __device__ void arrive_expecting(int bytes)
    {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(address(this)), "r"(bytes) : "memory");
    }
    __device__ void arrive_in(int block)  // at this barrier's twin, in a block of the cluster
    {
        asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                     "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
                     :: "r"(address(this)), "r"(block) : "memory");
    }
    __device__ void wait(unsigned round)  // for its end. The hardware tells just odd from even.
    {
        for (int ended = 0; !ended;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                         "  selp.b32 %0, 1, 0, p; }"
                         : "=r"(ended) : "r"(address(this)), "r"(round % 2) : "memory");
    }
};

// It makes new barriers visible to the cluster. It orders no other memory, which would take longer.
__device__ void sync_cluster()
{
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

__device__ void sync_warpgroup()  // barrier 0 is __syncthreads
{
    asm volatile("bar.sync %0, 128;" :: "r"(1 + threadIdx.x / 128) : "memory");
}

// ---- TMA

// The host's description of a matrix: its address and shape, the square's size and the swizzle.
struct alignas(64) Map { char bytes[128]; };

// Starts to fetch a map, so that the first copy need not wait for it.
__device__ void prefetch(const Map& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }

// Starts to copy the square at (row, col), with zeros past the matrix's edge. It lands in the same
// place in each of BLOCKS blocks of the cluster, and each one's barrier counts the bytes.
template <int BLOCKS = 1>
__device__ void load(Square& square, const Map& map, int row, int col, Barrier& landed)
{
    short blocks = (1 << BLOCKS) - 1;  // a bit for each
#define LOAD(HOW, TO) \
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" HOW \
                 " [%0], [%1, {%2, %3}], [%4]" TO ";" :: "r"(address(&square)), "l"(&map), \
                 "r"(col), "r"(row), "r"(address(&landed)), "h"(blocks) : "memory")
    if constexpr (BLOCKS == 1) LOAD("", "");
    else LOAD(".multicast::cluster", ", %5");
}

// Starts to copy a square out, and drops what lies past the edge.
__device__ void store(const Map& map, int row, int col, const Square& square)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 "cp.async.bulk.commit_group;"
                 :: "l"(&map), "r"(col), "r"(row), "r"(address(&square)) : "memory");
}

// Waits until all but the NEWEST few of this thread's stores have read their squares.
template <int NEWEST> __device__ void finish_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(NEWEST) : "memory");
}

// ---- wgmma

// An operand, in units of 16 bytes: where it starts, and how far it is to the next square and to
// the next 8 rows. Bit 62 asks for the swizzle.
__device__ unsigned long long describe(const half* first)
{
    return address(first) % (1 << 18) / 16 | sizeof(Square) / 16 << 16 | 64ull << 32 | 1ull << 62;
}

// The instruction names every register of the totals, and these spell out the lists.
#define TEN(d) "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" \
               #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define THIRTY TEN() TEN(1) TEN(2)
#define SIXTY THIRTY TEN(3) TEN(4) TEN(5)
#define NINETY SIXTY TEN(6) TEN(7) TEN(8)
#define T4(i) "+f"(total[i]), "+f"(total[i + 1]), "+f"(total[i + 2]), "+f"(total[i + 3])
#define T16(i) T4(i), T4(i + 4), T4(i + 8), T4(i + 12)
#define T32(i) T16(i), T16(i + 16)

// The last four numbers: negate neither operand; A's rows run along K, and B's do not.
#define WGMMA(WIDTH, TOTALS, A_AND_B, KEEP, ...) \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " KEEP ", 0;" \
                 "  wgmma.mma_async.sync.aligned.m64n" #WIDTH "k16.f32.f16.f16" \
                 "  {" TOTALS "}, " A_AND_B ", keep, 1, 1, 0, 1; }" \
                 : __VA_ARGS__ : "l"(from_a), "l"(from_b), "r"(int(keep || i > 0)))

// A warpgroup starts on total = a @ b, plus the old total if it is to `keep` it. b is a row of 1
// to 4 squares, and each of the 128 threads holds 32 totals of each.
template <int SQUARES>
__device__ void multiply(float (&total)[32 * SQUARES], Square& a, Square (&b)[SQUARES], bool keep)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    #pragma unroll
    for (int i = 0; i < SIDE; i += 16) {
        auto from_a = describe(a.values[0]) + i / 8, from_b = describe(b->values[0]) + i * SIDE / 8;
        if constexpr (SQUARES == 1) WGMMA(64, THIRTY "%30,%31", "%32,%33", "%34", T32(0));
        if constexpr (SQUARES == 2)
            WGMMA(128, SIXTY "%60,%61,%62,%63", "%64,%65", "%66", T32(0), T32(32));
        if constexpr (SQUARES == 3)
            WGMMA(192, NINETY "%90,%91,%92,%93,%94,%95", "%96,%97", "%98",
                  T32(0), T32(32), T32(64));
        if constexpr (SQUARES == 4)
            WGMMA(256, NINETY TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127",
                  "%128,%129", "%130", T32(0), T32(32), T32(64), T32(96));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the NEWEST few multiplies.
template <int NEWEST> __device__ void wait_for_products()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(NEWEST) : "memory");
}

// The same, before totals are read. The empty lines of asm keep the compiler from reading sooner.
template <int NEWEST = 0, int COUNT> __device__ void finish(float (&total)[COUNT])
{
    wait_for_products<NEWEST>();
    #pragma unroll
    for (float& each : total) asm volatile("" : "+f"(each) :: "memory");
}

// A warpgroup changes the number of registers that each of its threads owns.
template <int COUNT> __device__ void shrink_to()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}

template <int COUNT> __device__ void grow_to()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}
