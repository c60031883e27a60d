"""A budget judges an exercise's idea: a sound answer passes in any style, and one without the idea fails."""

import numpy as np
from answers import answer, as_graded, replacing

import gpulab
from gpulab.exercises import ArrayExercise, judged

SYNC = "__syncthreads();"
OWN_SUM = "float v = 0; for (int j = i; j < n; j += gridDim.x * blockDim.x) v += fabsf(x[j]);"
STAGED = f"{OWN_SUM} __shared__ float s[1024]; s[t] = v; {SYNC}"
TREE = f"{STAGED} for (int d = blockDim.x / 2; d >= LAST; d /= 2) {{ if (t < d) s[t] += s[t + d]; {SYNC} }}"
FULL_TREE = TREE.replace("LAST", "1") + "if (!t) atomicAdd(out, s[0]);"
FOLD = "for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);"
BEST = """float v = -1; int at = 0;
    for (int j = t; j < n; j += blockDim.x) if (fabsf(x[j]) > v) v = fabsf(x[j]), at = j;
    auto meet = [&](float w, int other) { if (w > v || (w == v && other < at)) v = w, at = other; };"""
BEST_OF_WARP = "for (int d = 16; d; d /= 2) meet(__shfl_xor_sync(~0u, v, d), __shfl_xor_sync(~0u, at, d));"
TILE_A = "__shared__ float s[32][33]; int left = 32 * blockIdx.x, top = 32 * blockIdx.y, y = threadIdx.y;"


def on_vector(body, blocks, threads, types=("float", "float")):
    """An answer f(x, out) from a kernel's body. With no number of blocks, there is a thread for each element."""

    def function(x, out):
        out.fill(0)
        kernel[blocks or -(-x.size // threads), threads](x, out, x.size)

    def build(exercise):
        nonlocal kernel
        kernel = gpulab.kernel(
            f"__global__ void k(const {types[0]}* x, {types[1]}* out, int n) {{"
            f"int t = threadIdx.x, i = blockIdx.x * blockDim.x + t; {body} }}"
        )
        return function

    kernel = None
    return build


def on_matrices(inputs, body, block, tile):
    """An answer on matrices of one shape, with a block for each tile."""

    def build(exercise):
        parameters = "".join(f"const float* {name}, " for name in inputs)
        kernel = gpulab.kernel(
            f"__global__ void k({parameters} float* out, int rows, int cols) {{ int t = threadIdx.x; {body} }}"
        )
        return lambda a, *rest: kernel[(-(-a.shape[1] // tile[0]), -(-a.shape[0] // tile[1])), block](
            a, *rest, *a.shape
        )

    return build


def edited(*changes):
    return lambda exercise: answer(exercise, replacing(*changes))


def transposing(load, store):
    """In blocks of 32 by 8, where each thread moves four elements."""
    rows = "for (int r = y; r < 32; r += 8)"
    body = f"""{TILE_A} {rows} if (top + r < rows && left + t < cols) {load} = a[(top + r) * cols + left + t]; {SYNC}
        {rows} if (left + r < cols && top + t < rows) out[(left + r) * rows + top + t] = {store};"""
    return body, (32, 8), (32, 32)


def unpadded(body, *launch):
    return body.replace("[33]", "[32]"), *launch


LOAD_B = "tile_b[ty][tx] = (b_row < n && start + tx < k) ? b[b_row * k + start + tx]"
WIDE_B = "as_vector(tile_b[b_row][b_col]) = as_vector(b[(start + b_row) * n + left + b_col]);"
NARROW_B = """float4 u = as_vector(b[(start + b_row) * n + left + b_col]); volatile float* z = &tile_b[b_row][b_col];
    z[0] = u.x; z[1] = u.y; z[2] = u.z; z[3] = u.w;"""
WARP_ORIGIN = "y = warp / 2 * 64 + lane / 8 * 4, x = warp % 2 * 64 + lane % 8 * 4"
FETCH = "if (start + BK < k) prefetch(start + BK);"
SUBTRACT = "int r = blockIdx.y * blockDim.y + threadIdx.y, c = blockIdx.x * blockDim.x + t;"
SUBTRACT += "if (r < rows && c < cols) out[r * cols + c] = a[r * cols + c] - b[r * cols + c];"
COUNT = f"""__shared__ int bins[COPIES][16]; for (int j = t; j < COPIES * 16; j += blockDim.x) bins[j / 16][j % 16] = 0;
    {SYNC} for (; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[t / 32 % COPIES][x[i]], 1); {SYNC}
    if (t < 16) {{ int sum = 0; for (int c = 0; c < COPIES; ++c) sum += bins[c][t]; atomicAdd(out + t, sum); }}"""
SCAN = "__shared__ float s[64]; float v = i < n ? x[i] : 0;"
WITHOUT_MMA = "for (int e = threadIdx.x; e < 256; e += 32) { int r = top + e / 16, s = left + e % 16; float sum = 0;"
WITHOUT_MMA += "for (int i = 0; i < k; ++i) sum += (float)a[r * k + i] * (float)b[i * n + s]; c[r * n + s] = sum; }"
SWIZZLE = "row * 64 + (chunk ^ (row % 8)) * 8 + offset"
LOAD_FRAGMENT = "load_fragment(from_a, &tile[down][16 * fragment + across]);"
BY_HAND = """for (int j = 0; j < 4; ++j)
    from_a[j] = (const half2&)SOURCE[lane / 4 + j % 2 * 8][16 * fragment + lane % 4 * 2 + j / 2 * 8];"""

# exercise: {style: how to make the answer}
ADD_LAYERS = "float sum = 0; for (int p = 0; p < 8; ++p) sum += layers[p * m * n + i]; out[i] = sum;"


def without_tiles(second_launch):
    """A split of K with a thread for each result of each part. With no second launch, the last block adds."""
    start = """(const float* a, const float* b, float* out, volatile float* layers, int* done, int m, int n, int k) {
        int i = blockIdx.x * 64 + threadIdx.x, part = blockIdx.y;"""
    if_last = f"""__shared__ bool last; __threadfence(); {SYNC}
        if (!threadIdx.x) last = atomicAdd(done + blockIdx.x, 1) == 7; {SYNC} __threadfence();
        if (last && i < m * n) {{ {ADD_LAYERS} }}"""
    text = f"""__global__ void multiply{start} float total = 0;
        for (int j = part * k / 8; j < (part + 1) * k / 8 && i < m * n; ++j)
            total += a[i / n * k + j] * b[j * n + i % n];
        if (i < m * n) layers[part * m * n + i] = total; {"" if second_launch else if_last} }}
        __global__ void add{start} if (i < m * n) {{ {second_launch} }} }}"""

    def build(exercise):
        multiply, add = (gpulab.kernel(text, name) for name in ("multiply", "add"))

        def function(a, b, out):
            blocks = -(-out.size // 64)
            arguments = a, b, out, gpulab.empty(8 * out.size), gpulab.zeros(blocks, np.int32), *out.shape, b.shape[0]
            multiply[(blocks, 8), 64](*arguments)
            if second_launch:
                add[blocks, 64](*arguments)

        return function

    return build


FLAT_TILE = (
    "tile[128][33]",
    "tile[128 * 33]",
    "tile[r][col]",
    "tile[r * (STRIDE) + col]",
    "[t][c]",
    "[t * (STRIDE) + c]",
)
SOUND = {
    "mend-peaks": {"one more comparison": edited("gap = 64", "gap = 48", "= best[0]", "= fmaxf(best[0], best[2])")},
    "faster-decode": {"the intrinsic": edited("powf", "__powf")},
    "faster-row-totals": {"an odd stride": edited(*FLAT_TILE, *["STRIDE", "cols | 1"] * 2)},
    "row-shares": {
        "shuffles": edited(
            "float total = cg::reduce(tile, mine, cg::plus<float>());",
            "float total = mine; for (int d = 4; d; d /= 2) total += tile.shfl_xor(total, d);",
        )
    },
    "faster-smooth": {"room to spare": edited("256 + 2", "1024")},
    "grid-stride-reverse": {
        "one block": on_vector("for (; i < n; i += blockDim.x) out[i] = x[n - 1 - i];", 1, 1024),
        "many blocks": on_vector("for (; i < n; i += gridDim.x * 256) out[n - 1 - i] = x[i];", 132, 256),
    },
    "round-trip": {"zeros for the output": edited("gpulab.empty(a.shape, a.dtype)", "gpulab.zeros(a.size)")},
    "stay-on-device": {"a new array each step": edited("spare, current\n", "spare, gpulab.empty(x.shape)\n")},
    "fuse-distance": {
        "other operations": edited(
            "out[...] = cp.minimum(cp.sqrt(x * x + y * y), 1.5)",
            "r = cp.hypot(x, y); out[...] = cp.where(r > 1.5, 1.5, r)",
        )
    },
    "raw-heat": {"small blocks": edited("(x.size + 255) // 256", "x.size // 64 + 1", "(256,)", "(64,)")},
    "coalesced-subtract": {
        "square blocks": on_matrices("ab", SUBTRACT, (16, 16), (16, 16)),
        "narrow blocks": on_matrices("ab", SUBTRACT, (8, 32), (8, 32)),
    },
    "scale-points": {
        "a stride loop": edited("if (i < 3 * n)", "for (; i < 3 * n; i += 96)", "(3 * n + 255) // 256, 256", "3, 32")
    },
    "reverse-groups": {
        "reversed on the way in": on_vector(f"__shared__ float s[64]; s[63 - t] = x[i]; {SYNC} out[i] = s[t];", 0, 64),
        "two elements a thread": on_vector(
            f"""__shared__ float s[64]; for (int g = 0; g < n; g += 64) {{ s[t] = x[g + t]; s[t + 32] = x[g + t + 32];
            {SYNC} out[g + t] = s[63 - t]; out[g + t + 32] = s[31 - t]; {SYNC} }}""",
            1,
            32,
        ),
    },
    "tiled-matmul": {"tiles of 20": edited("@gpulab.kernel", "TILE = 20\n@gpulab.kernel")},
    "tiled-matmul-bt": {
        "turned on the way in": edited(LOAD_B, LOAD_B.replace("[ty][tx]", "[tx][ty]"), "b[tx][i]", "b[i][tx]")
    },
    "transpose": {
        "four elements a thread": on_matrices("a", *transposing("s[r][t]", "s[t][r]")),
        "turned on the way in": on_matrices("a", *transposing("s[t][r]", "s[r][t]")),
    },
    "swizzled-transpose": {
        "four elements a thread": on_matrices("a", *unpadded(*transposing("s[r][t ^ r]", "s[t][r ^ t]")))
    },
    "atomic-asum": {"a sum for each thread": on_vector(f"{OWN_SUM} atomicAdd(out, v);", 2, 64)},
    "tree-asum": {
        "more blocks than data": on_vector(FULL_TREE, 64, 256),
        "one large block": on_vector(FULL_TREE, 1, 1024),
        "blocks of one warp": on_vector(FULL_TREE, 0, 32),
        "shuffles for the last warp": on_vector(
            TREE.replace("LAST", "32") + f"if (t < 32) {{ v = s[t]; {FOLD} if (!t) atomicAdd(out, v); }}", 0, 256
        ),
    },
    "shuffle-asum": {
        "more warps than data": on_vector(f"{OWN_SUM} {FOLD} if (t % 32 == 0) atomicAdd(out, v);", 32, 256),
        "a butterfly": on_vector(f"{OWN_SUM} {FOLD.replace('down', 'xor')} if (t == 31) atomicAdd(out, v);", 0, 32),
        "two levels": on_vector(
            f"""{OWN_SUM} {FOLD} __shared__ float s[32]; if (t % 32 == 0) s[t / 32] = v; {SYNC}
            if (t < 32) {{ v = s[t]; {FOLD} if (!t) atomicAdd(out, v); }}""",
            2,
            1024,
        ),
    },
    "index-of-largest": {
        "one warp": on_vector(f"{BEST} {BEST_OF_WARP} if (!t) *out = at;", 1, 32, ("float", "int")),
        "a winner from each warp": on_vector(
            f"""{BEST} {BEST_OF_WARP} __shared__ float sizes[16]; __shared__ int places[16];
            if (t % 32 == 0) sizes[t / 32] = v, places[t / 32] = at; {SYNC}
            if (!t) {{ for (int w = 1; w < 16; ++w) meet(sizes[w], places[w]); *out = at; }}""",
            1,
            512,
            ("float", "int"),
        ),
    },
    "mend-histogram": {
        "bins for each warp": on_vector(COUNT.replace("COPIES", "4"), 3, 128, ("int", "int")),
        "small blocks": on_vector(COUNT.replace("COPIES", "1"), 0, 32, ("int", "int")),
    },
    "mend-running-sums": {
        "shuffles": on_vector(
            f"""{SCAN} for (int d = 1; d < 32; d *= 2) {{
                float w = __shfl_up_sync(~0u, v, d); if (t % 32 >= d) v += w; }}
            if (t == 31) s[0] = v; {SYNC} if (i < n) out[i] = v + (t >= 32 ? s[0] : 0);""",
            0,
            64,
        ),
        "up and down a tree": on_vector(
            f"""{SCAN} s[t] = v;
            for (int d = 1; d < 64; d *= 2) {{ {SYNC} if ((t + 1) % (2 * d) == 0) s[t] += s[t - d]; }}
            for (int d = 16; d; d /= 2) {{ {SYNC} if ((t + 1) % (2 * d) == 0 && t + d < 64) s[t + d] += s[t]; }}
            {SYNC} if (i < n) out[i] = s[t];""",
            0,
            64,
        ),
    },
    "outer-matmul": {"no arrays of registers": edited("from_a[r] * from_b[s]", "tile_a[y + r][i] * tile_b[i][x + s]")},
    "wide-matmul": {
        "other threads load A": edited("a_row = t / 2, a_col = t % 2 * 4", "a_row = t % 128, a_col = t / 128 * 4")
    },
    "warptiled-matmul": {
        "warps and lanes by columns": edited(
            WARP_ORIGIN, "y = warp % 2 * 64 + lane % 4 * 4, x = warp / 2 * 64 + lane / 4 * 4"
        )
    },
    "pipelined-matmul": {
        "a spare prefetch in place of a test": edited(
            *(FETCH, "prefetch(min(start + BK, k - BK));"),
            *("store_tiles(1 - buffer)", "if (start + BK < k) store_tiles(1 - buffer)"),
        )
    },
    "wmma-matmul": {"from the last step back": edited("i = 0; i < k; i += 16", "i = k - 16; i >= 0; i -= 16")},
    "wmma-outer": {
        "A's fragments one at a time": edited(
            "for (int r = 0; r < 4; ++r) load_matrix_sync(from_a[r], &a[(top + 16 * r) * k + i], k);",
            "",
            "mma_sync(acc[r][s], from_a[r],",
            "if (s == 0) load_matrix_sync(from_a[0], &a[(top + 16 * r) * k + i], k), "
            "mma_sync(acc[r][s], from_a[0], from_b[s], acc[r][s]); else mma_sync(acc[r][s], from_a[0],",
        )
    },
    "mma-fragments": {"pairs loaded whole": edited("half2(a[row][i], a[row][i + 1])", "*(const half2*)&a[row][i]")},
    "ldmatrix-lanes": {
        "matrix by matrix": edited("lane % 16, across = lane / 16 * 8", "lane % 8 + (lane & 8), across = lane / 2 & 8")
    },
    "ldmatrix-swizzle": {
        "in one step": edited(SWIZZLE, "row * 64 + (col ^ row % 8 * 8)"),
        "a rotation": edited("(chunk ^ (row % 8))", "(chunk + row) % 8"),
    },
    "copy-ring": {
        "no empty groups, and a last wait for all": edited(
            *("commit_group();", "if (step < steps) commit_group();"),
            *("wait_group<1>();", "if (step + 1 < steps) wait_group<1>(); else wait_group<0>();"),
        ),
        "an early prefetch, and a second barrier": edited(
            "prefetch(step + 2);", "", "wait_group<1>();", f"{SYNC} prefetch(step + 2); wait_group<2>();"
        ),
    },
    "cutlass-epilogue": {"flatter warps": edited("GemmShape<64, 64, 8>", "GemmShape<32, 128, 8>")},
    "cutlass-tensor-cores": {"a shorter instruction": edited("GemmShape<16, 8, 16>", "GemmShape<16, 8, 8>")},
    "split-matmul": {
        "the small part added in every step": edited(
            "+= large.x[j]", "+= large.x[j] + small.x[j] / 2048; fill_fragment(small, 0.0f)"
        ),
        "from the last step back": edited("i = 0; i < k; i += 16", "i = k - 16; i >= 0; i -= 16"),
    },
    "split-k-matmul": {
        "four slices": edited("slices=16", "slices=4"),
        "slices that take turns": edited("range(begin, end, TILE)", "range(z * TILE, k, slices * TILE)"),
        "no tiles, in C++": without_tiles(ADD_LAYERS),
        "the last block to finish adds": without_tiles(""),
    },
}

# exercise: {what the verdict must say: how to make the answer}
LAZY = {
    "mend-peaks": {
        "Keep the tree": edited(
            "gap = 64",
            "gap = 0",
            "if (t == 0)",
            "if (!t) for (int j = 1; j < 96; ++j) best[0] = fmaxf(best[0], best[j]); if (!t)",
        )
    },
    "faster-decode": {"in float64": edited("powf", "pow", "2.4f", "2.4", "0.055f", "0.055")},
    "faster-row-totals": {
        "start in 32 banks": edited("[33]", "[32]"),
        "cols = 3,": edited(*FLAT_TILE, *["STRIDE", "cols + 1"] * 2),
    },
    "row-shares": {
        "only its own columns": edited(
            "cg::reduce(tile, mine, cg::plus<float>());",
            "0; for (int c = 0; c < cols; ++c) total += x[row * cols + c];",
        )
    },
    "faster-smooth": {"Block Limit Shared Mem": edited("256 + 2", "8000")},
    "grid-stride-reverse": {"let each thread loop": on_vector("if (i < n) out[i] = x[n - 1 - i];", 0, 256)},
    "round-trip": {"needs only allocating": edited("gpulab.empty(a.shape, a.dtype)", "gpulab.to_device(0 * a)")},
    "stay-on-device": {"back once": edited("spare, current\n", "spare, current; current.get()\n")},
    "fuse-distance": {
        "a pass of its own": edited("@cp.fuse()\n", ""),
        "copies a whole array": edited(
            *("@cp.fuse()\n", "", "out[...] = cp.minimum(cp.sqrt(x * x + y * y), 1.5)"),
            'out[...] = cp.fuse(kernel_name="one")(lambda x, y: cp.minimum(cp.hypot(x, y), 1.5))(x, y)',
        ),
    },
    "raw-heat": {"ready-made": edited("cp.int32(x.size)))", "cp.int32(x.size))); cp.add(x[:1], 1)")},
    "coalesced-subtract": {"neighbouring addresses": on_matrices("ab", SUBTRACT, (2, 64), (2, 64))},
    "scale-points": {
        "32 neighbouring floats": edited(
            *(
                "int i =",
                "int point =",
                "if (i < 3 * n)",
                "if (point < n) for (int i = 3 * point; i < 3 * point + 3; ++i)",
            )
        )
    },
    "reverse-groups": {
        "another thread has put in": on_vector(
            f"__shared__ float s[64]; s[t] = x[i ^ 63]; {SYNC} out[i] = s[t];", 0, 64
        )
    },
    "tiled-matmul": {"8 by 8 or more": edited("@gpulab.kernel", "TILE = 4\n@gpulab.kernel")},
    "tiled-matmul-bt": {
        "load each value once": edited("* tile_b[tx][i]", "* (col < n && start + i < k ? b[col * k + start + i] : 0)")
    },
    "transpose": {"different banks": on_matrices("a", *unpadded(*transposing("s[t][r]", "s[r][t]")))},
    "swizzled-transpose": {"no padding": on_matrices("a", *transposing("s[r][t]", "s[t][r]"))},
    "atomic-asum": {"among many threads": on_vector(f"{OWN_SUM} atomicAdd(out, v);", 1, 2)},
    "tree-asum": {
        "one at a time": on_vector(
            f"{STAGED} if (!t) {{ for (int j = 1; j < 256; j++) v += s[j]; atomicAdd(out, v); }}", 4, 256
        ),
        "all the way": on_vector(TREE.replace("LAST", "4") + "if (t < 4) atomicAdd(out, s[t]);", 0, 128),
        "Idle lanes lie between": on_vector(
            f"""{STAGED} for (int d = 1; d < 128; d *= 2) {{ if (t % (2 * d) == 0) s[t] += s[t + d]; {SYNC} }}
            if (!t) atomicAdd(out, s[0]);""",
            4,
            128,
        ),
        "queueing at one address": on_vector(
            f"""{OWN_SUM} __shared__ float s; if (!t) s = 0; {SYNC} atomicAdd(&s, v); {SYNC}
            if (!t) atomicAdd(out, s);""",
            4,
            128,
        ),
    },
    "shuffle-asum": {
        "one at a time": on_vector(
            f"""{OWN_SUM} float w = 0; for (int d = 0; d < 32; d++) w += __shfl_sync(~0u, v, d);
            if (t % 32 == 0) atomicAdd(out, w);""",
            16,
            256,
        ),
        "one value a warp": on_vector(
            f"{OWN_SUM} {FOLD.replace('; d;', '; d > 2;')} if (t % 32 < 4) atomicAdd(out, v);", 2, 64
        ),
    },
    "index-of-largest": {
        "one at a time": on_vector(
            f"""__shared__ float s[5000]; for (int j = t; j < n; j += 256) s[j] = fabsf(x[j]); {SYNC}
            if (!t) {{ int at = 0; for (int j = 1; j < n; j++) if (s[j] > s[at]) at = j; *out = at; }}""",
            1,
            256,
            ("float", "int"),
        )
    },
    "mend-histogram": {"in shared memory": on_vector("if (i < n) atomicAdd(out + x[i], 1);", 0, 128, ("int", "int"))},
    "mend-running-sums": {
        "its whole prefix": on_vector(
            f"{SCAN} s[t] = v; {SYNC} for (int j = 0; j < t; ++j) v += s[j]; if (i < n) out[i] = v;", 0, 64
        )
    },
    "outer-matmul": {
        "into registers": edited("from_a[r] * from_b[s]", "from_a[r] * *(volatile float*)&tile_b[i][x + s]")
    },
    "wide-matmul": {"Store B's tile with as_vector()": edited(WIDE_B, NARROW_B)},
    "warptiled-matmul": {
        "from warp and lane": edited(
            *(WARP_ORIGIN, "y = t / 16 * 16, x = t % 16 * 4", "y + 4 * r", "y + r", "r / 4 * 16 + r % 4", "r"),
            *["x + 8 * s", "x + 16 * s"] * 2,
        )
    },
    "pipelined-matmul": {
        "prefetch the next step first": edited(
            *(f"prefetch(0);\n    store_tiles(0);\n    {SYNC}", "", f"store_tiles(1 - buffer);\n        {SYNC}", ""),
            *(FETCH, f"prefetch(start); store_tiles(buffer); {SYNC}"),
        ),
        "only then store": edited("store_tiles(1 - buffer);", "", FETCH, f"{FETCH} store_tiles(1 - buffer);"),
    },
    "wmma-matmul": {"Let the tensor cores": edited("fill_fragment(acc, 0.0f);", f"{WITHOUT_MMA} return;")},
    "wmma-outer": {
        "8 fragments of a step once": edited(
            "mma_sync(acc", "load_matrix_sync(from_b[s], &b[i * n + left + 16 * s], n), __syncwarp(), mma_sync(acc"
        )
    },
    "mma-fragments": {
        "Let the tensor cores": edited(
            "multiply(acc, from_a, from_b);",
            "for (int j = 0; j < 4; ++j) for (int i = 0; i < 16; ++i)"
            "acc[j] += (float)a[line + j / 2 * 8][i] * (float)b[i][pair + j % 2];",
        )
    },
    "ldmatrix-lanes": {
        "loads a whole fragment": edited(LOAD_FRAGMENT, BY_HAND.replace("SOURCE", "tile")),
        "from the tile in shared memory": edited(LOAD_FRAGMENT, BY_HAND.replace("SOURCE", "a")),
    },
    "ldmatrix-swizzle": {
        "8 different slots": edited("(row % 8)", "(row % 4)"),
        "no padding": edited("tile[16 * 64]", "tile[16 * 72]", SWIZZLE, "row * 72 + col"),
        "in its own row": edited(SWIZZLE, "chunk * 128 + row * 8 + offset"),
    },
    "copy-ring": {
        "no group that is not needed yet": edited("wait_group<1>", "wait_group<0>"),
        "before you add": edited(
            "prefetch(step + 2);", "", "add_up(step % 3);", "add_up(step % 3); prefetch(step + 2);"
        ),
        "three stages": edited("ring[3]", "ring[13]", *["step % 3", "step"] * 2),
    },
    "cutlass-epilogue": {
        "each result once": edited("m, n, k)\n", "m, n, k); layer_kernel[(2, 3), 128](a, b, bias, out, m, n, k)\n")
    },
    "cutlass-tensor-cores": {
        "Let the tensor cores": edited(
            *("OpClassTensorOp, arch::Sm80", "OpClassSimt, arch::Sm50", "16, 8, 16", "1, 1, 1"),
            *("128, 128, 32", "128, 128, 8", "64, 64, 32", "64, 64, 8"),
        )
    },
    "split-matmul": {
        "start large from 0": edited("(large, ah, bh, large)", "(acc, ah, bh, acc)", "acc.x[j] += large.x[j]", ""),
        "The last digits": edited("(large, ah, bh, large)", "(acc, ah, bh, acc)"),
    },
    "split-k-matmul": {
        "pick a slice of K": edited("slices=16", "slices=1"),
        "four slices or more": edited("range(begin, end, TILE)", "range(0, k if z == 0 else 0, TILE)"),
        "whatever order": edited(
            *("workspace[z, row, col] = acc", "cuda.atomic.add(workspace, (0, row, col), acc)"),
            *("gpulab.empty((slices", "gpulab.zeros((slices"),
        ),
    },
}


def test_marking_also_sees_through_additions_of_zero():
    assert (
        "The last digits" in as_graded("split-matmul", LAZY["split-matmul"]["The last digits"]("split-matmul")).message
    )


def test_an_instructors_exercise_has_no_budget_that_they_did_not_ask_for():
    exercise = ArrayExercise(
        "f(x, out)",
        "n",
        [(1,), (5000,)],
        lambda rng, n: [rng.integers(0, 256, n).astype(np.int32)],
        lambda x: np.bincount(x.astype(int), minlength=256).astype(np.int32),
    )
    for threads in (1, 256):
        counts = on_vector("for (; i < n; i += blockDim.x) atomicAdd(out + x[i], 1);", 1, threads, ("int", "int"))
        assert judged("counts", exercise, counts("counts"), np.random.default_rng(0))[0].passed
