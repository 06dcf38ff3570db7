/* A tile of weights times a tile of tokens.
 *
 * Both are decoded into shared memory a step at a time, and the next step is fetched while this one
 * is multiplied. Each warp sums 4 by 4 fragments of 16 rows and 8 tokens, held as mma holds them:
 * lane 4g + t has rows g and g + 8 of tokens 2t and 2t + 1. A card without matrix instructions
 * fills in the same fragments with plain ones. A Method says what a step holds, and multiplies it.
 */
#pragma once

#include "product.cuh"

constexpr uint TILE = TR_CUDA_TILE, TILE_THREADS = TR_THREADS_matmul_bytes;
constexpr uint LINE_QUADS = 5; /* four for a step, and one that spreads the lines over the banks */

/* A thread loads half of one line of each side: two quads, and for bytes their scales. */
struct Half {
    Quad quads[2];
    Four scales;
};

struct Side {
    Quad lines[TILE][LINE_QUADS];
    Four scales[2][TILE];

    DEVICE uint word(uint line, uint index) const {
        return lines[line][index / 4][index % 4];
    }

    DEVICE void put(const Half &half, bool has_scales) {
        uint line = thread_index() / 2, part = thread_index() % 2;
        lines[line][2 * part] = half.quads[0];
        lines[line][2 * part + 1] = half.quads[1];
        if (has_scales)
            scales[part][line] = half.scales;
    }
};

struct Step {
    Side rows, tokens;
};

using Sums = float[4][4][4];

/* Where a thread's sums lie in the tile. Warps take the tokens' fragments in turn, so that they all
 * have work when there are few. */
struct Seat {
    uint g, t, first_row, first_token;

    DEVICE uint row(uint m, uint i) const {
        return first_row + 16 * m + g + 8 * (i / 2);
    }
    DEVICE uint token(uint n, uint i) const {
        return first_token + 32 * n + 2 * t + i % 2;
    }

    /* The operands of an mma whose depth is the eight words from `first`. */
    DEVICE void load_rows(uint a[4], const Step &s, uint m, uint first) const {
        UNROLLED
        for (uint i = 0; i < 4; i++)
            a[i] = s.rows.word(row(m, 2 * (i % 2)), first + t + 4 * (i / 2));
    }

    DEVICE void load_tokens(uint b[2], const Step &s, uint n, uint first) const {
        b[0] = s.tokens.word(first_token + 32 * n + g, first + t);
        b[1] = s.tokens.word(first_token + 32 * n + g, first + t + 4);
    }
};

DEVICE float add_word(float sum, uint w, uint v) {
    return sum + float_of(w) * float_of(v);
}

DEVICE int add_word(int sum, uint w, uint v) {
    return dot_bytes(w, v, sum);
}

/* Without matrix instructions, a few words at a time: unrolled, they would not fit in registers. */
template <uint FRAGMENTS, class Number>
DEVICE void add_words(Number sums[4][4][4], const Step &s, const Seat &seat, uint first, uint end) {
    ROLLED
    for (uint word = first; word < end; word += 2) {
        UNROLLED
        for (uint k = 0; k < 16 * FRAGMENTS; k++) {
            uint m = k / 4 / FRAGMENTS, n = k / 4 % FRAGMENTS, i = k % 4;
            Pair w = ((const Pair *)s.rows.lines[seat.row(m, i)])[word / 2];
            Pair v = ((const Pair *)s.tokens.lines[seat.token(n, i)])[word / 2];
            sums[m][n][i] = add_word(add_word(sums[m][n][i], w[0], v[0]), w[1], v[1]);
        }
    }
}

/* ---- Quantised weights: a step is two groups ---- */

/* With two scales, each half of the group gets dots of its own. */
template <bool APART> DEVICE void mma_32_bytes(int dots[2][4], const uint a[4], const uint b[2]);

#if TR_ARCH
DEVICE void mma_16_bytes(int c[4], uint a0, uint a1, uint b) {
#if TR_ARCH >= 800
    mma_m16n8k16_s8(c, a0, a1, b);
#else
    mma_m8n8k16_s8(c[0], c[1], a0, b);
    mma_m8n8k16_s8(c[2], c[3], a1, b);
#endif
}

template <bool APART> DEVICE void mma_32_bytes(int dots[2][4], const uint a[4], const uint b[2]) {
#if TR_ARCH >= 800
    if (!APART)
        mma_m16n8k32_s8(dots[0], a, b);
#endif
    if (APART || TR_ARCH < 800) {
        mma_16_bytes(dots[0], a[0], a[1], b[0]);
        mma_16_bytes(dots[APART], a[2], a[3], b[1]);
    }
}
#endif

template <uint KIND, bool USES_MMA> struct Bytes {
    static constexpr bool has_scales = true, is_apart = KIND & TWO_SCALES;

    /* A dot that starts from these bits is a float with no conversion, as it stays below 2^22. */
    static constexpr uint ZERO_BITS = 0x4b400000;

    DEVICE static uint steps(const Product &a) {
        return divide_up(a.groups, 2);
    }

    DEVICE static void fetch(const Product &a, const byte *row, uint x_row, uint step, Half &w,
                             Half &v) {
        uint index = 2 * step + thread_index() % 2;
        if (index >= a.groups)
            return;
        Group g = group_of_kind<KIND>(a.type, row, index, a.table);
        Inputs inputs = inputs_at(a, x_row, index);
        UNROLLED
        for (uint i = 0; i < 8; i++)
            w.quads[i / 4][i % 4] = g.codes[i];
        w.scales = {{g.scales[0], g.scales[1], g.offsets[0], g.offsets[1]}};
        v = {{inputs.codes[0], inputs.codes[1]}, inputs.scales};
        if constexpr (!is_apart)
            v.scales[1] += v.scales[2];
    }

    /* Adds the dot of one half of a group, or of all of it if the halves have one scale. */
    DEVICE static void add_dot(float &sum, float dot, Four w, Four v, bool is_second) {
        sum += dot * (is_second ? w[1] : w[0]) * v[0];
        if constexpr ((KIND & OFFSETS) != 0)
            sum -= is_second ? w[3] * v[2] : w[2] * v[1];
    }

    DEVICE static void add_fragment(float sums[4], const Step &s, const Seat &seat, uint m, uint n,
                                    uint part) {
        uint a[4], b[2];
        int dots[2][4];
        UNROLLED
        for (uint i = 0; i < 8; i++)
            dots[i / 4][i % 4] = (int)ZERO_BITS;
        seat.load_rows(a, s, m, 8 * part);
        seat.load_tokens(b, s, n, 8 * part);
        mma_32_bytes<is_apart>(dots, a, b);
        UNROLLED
        for (uint i = 0; i < (is_apart ? 8 : 4); i++)
            add_dot(sums[i % 4], float_of((uint)dots[i / 4][i % 4]) - float_of(ZERO_BITS),
                    s.rows.scales[part][seat.row(m, i % 4)],
                    s.tokens.scales[part][seat.token(n, i % 4)], i >= 4);
    }

    template <uint FRAGMENTS>
    DEVICE static void multiply(Sums sums, const Step &s, const Seat &seat) {
        constexpr uint WORDS = is_apart && !USES_MMA ? 4 : 8;
        ROLLED
        for (uint word = 0; word < 16; word += WORDS) {
            if constexpr (USES_MMA) {
                UNROLLED
                for (uint k = 0; k < 4 * FRAGMENTS; k++)
                    add_fragment(sums[k / FRAGMENTS][k % FRAGMENTS], s, seat, k / FRAGMENTS,
                                 k % FRAGMENTS, word / 8);
            } else {
                int dots[4][4][4] = {};
                add_words<FRAGMENTS>(dots, s, seat, word, word + WORDS);
                UNROLLED
                for (uint k = 0; k < 16 * FRAGMENTS; k++) {
                    uint m = k / 4 / FRAGMENTS, n = k / 4 % FRAGMENTS, i = k % 4;
                    add_dot(sums[m][n][i], (float)dots[m][n][i],
                            s.rows.scales[word / 8][seat.row(m, i)],
                            s.tokens.scales[word / 8][seat.token(n, i)], word % 8 != 0);
                }
            }
        }
    }
};

/* ---- Floats of any type, in 32 bits: a step is half a group ---- */

struct Floats {
    static constexpr bool has_scales = false;

    DEVICE static uint steps(const Product &a) {
        return 2 * a.groups;
    }

    DEVICE static void fetch(const Product &a, const byte *row, uint x_row, uint step, Half &w,
                             Half &v) {
        UNROLLED
        for (uint i = 0; i < 2; i++) {
            uint four = 4 * step + thread_index() % 2 * 2 + i;
            Four values = four_at(a.type, row, four);
            w.quads[i] = {
                {bits_of(values[0]), bits_of(values[1]), bits_of(values[2]), bits_of(values[3])}};
            Quad x = a.x[x_row * 8 * a.groups + four];
            v.quads[i] = {{x[0], x[1], x[2], x[3]}};
        }
    }

    template <uint FRAGMENTS>
    DEVICE static void multiply(Sums sums, const Step &s, const Seat &seat) {
        add_words<FRAGMENTS>(sums, s, seat, 0, 16);
    }
};

/* ---- 16-bit floats, with each token split in two columns: a step is a group ---- */

#if TR_ARCH
struct Halves {
    static constexpr bool has_scales = false;

    DEVICE static uint steps(const Product &a) {
        return a.groups;
    }

    DEVICE static Quad widened(uint type, Pair eights) {
        Pair low = halves_of(floats_of_eights(type, eights[0]));
        Pair high = halves_of(floats_of_eights(type, eights[1]));
        return {{low[0], low[1], high[0], high[1]}};
    }

    DEVICE static void fetch(const Product &a, const byte *row, uint x_row, uint step, Half &w,
                             Half &v) {
        UNROLLED
        for (uint i = 0; i < 2; i++) {
            uint quad = 4 * step + thread_index() % 2 * 2 + i;
            w.quads[i] = is_fp8(a.type) ? widened(a.type, ((const Pair *)row)[quad])
                                        : ((const Quad *)row)[quad];
            v.quads[i] = a.x[x_row * (4 * a.groups + 1) + quad];
            UNROLLED
            for (uint k = 0; k < 4 && a.type == BF16; k++)
                w.quads[i][k] = to_half(float_of(w.quads[i][k] << 16)) |
                                to_half(float_of(w.quads[i][k] & 0xffff0000)) << 16;
        }
    }

    template <uint FRAGMENTS>
    DEVICE static void multiply(Sums sums, const Step &s, const Seat &seat) {
        UNROLLED
        for (uint k = 0; k < 8 * FRAGMENTS; k++) {
            uint word = k / 4 / FRAGMENTS * 8, m = k / FRAGMENTS % 4, n = k % FRAGMENTS, a[4], b[2];
            seat.load_rows(a, s, m, word);
            seat.load_tokens(b, s, n, word);
#if TR_ARCH >= 800
            mma_m16n8k16_f16(sums[m][n], a, b);
#else
            mma_m16n8k8_f16(sums[m][n], a[0], a[1], b[0]);
            mma_m16n8k8_f16(sums[m][n], a[2], a[3], b[1]);
#endif
        }
    }
};
#endif

/* ---- The tile ---- */

/* Who a tile's columns are. */
struct Visitors {
    const uint *list; /* or null, for the tokens in order */
    uint first, count, parts;

    DEVICE uint visit(uint column) const {
        uint index = least(first + column / parts, count - 1);
        return list ? list[index] : index;
    }

    DEVICE uint x_row(const Product &a, uint column) const {
        return input_row(a, visit(column)) * parts + column % parts;
    }
};

/* Through shared memory, 32 rows at a time, so that neighbouring lanes write neighbouring results.
 */
DEVICE void finish_tile(const Product &a, Sums sums, const Seat &seat, const Visitors &v,
                        float (*turned)[33]) {
    UNROLLED
    for (uint m = 0; m < 4; m++) {
        sync_block();
        UNROLLED
        for (uint i = 0; i < 16; i++)
            turned[seat.token(i / 4, i % 4)][seat.first_row / 4 + seat.row(0, i % 4) % 16] =
                sums[m][i / 4][i % 4];
        sync_block();
        uint lane = thread_index() % WARP,
             row = PLACE(0) * TILE + lane / 16 * 64 + 16 * m + lane % 16;
        uint columns = row < a.piece_rows ? least(TILE, (v.count - v.first) * v.parts) : 0;
        ROLLED
        for (uint column = thread_index() / WARP * v.parts; column < columns;
             column += TILE_THREADS / WARP * v.parts) {
            float sum = v.parts == 1 ? turned[column][lane] : 0;
            for (uint part = column; v.parts > 1 && part < column + 2; part++)
                sum += turned[part][lane] *
                       float_of(a.x[(v.x_row(a, part) + 1) * (4 * a.groups + 1) - 1][0]);
            finish(a, v.visit(column), row, sum);
        }
    }
}

template <class Method, uint PARTS> DEVICE void matmul(const Product &a) {
    SHARED union {
        Step step;
        float turned[TILE][33];
    } room;
    const uint *list =
        HAS(TR_OF_EXPERTS) ? a.visits + (a.first_expert + PLACE(2)) * (a.tokens + 1) : nullptr;
    Visitors visitors = {list ? list + 1 : nullptr, PLACE(1) * TILE / PARTS,
                         list ? *list : a.tokens, PARTS};
    if (visitors.first >= visitors.count)
        return;
    uint warp = thread_index() / WARP, lane = thread_index() % WARP;
    Seat seat = {lane / 4, lane % 4, warp % 2 * 64, warp / 2 * 8};
    bool is_narrow = (visitors.count - visitors.first) * PARTS <= TILE / 4;
    const byte *row = a.weights + row_start(a, PLACE(2), PLACE(0) * TILE + thread_index() / 2);
    uint x_row = visitors.x_row(a, thread_index() / 2);

    Sums sums = {};
    ROLLED
    for (uint step = 0, steps = Method::steps(a); step <= steps; step++) {
        Half w = {}, v = {};
        if (step < steps)
            Method::fetch(a, row, x_row, step, w, v);
        if (step && is_narrow)
            Method::template multiply<1>(sums, room.step, seat);
        else if (step)
            Method::template multiply<4>(sums, room.step, seat);
        sync_block();
        if (step < steps) {
            room.step.rows.put(w, Method::has_scales);
            room.step.tokens.put(v, Method::has_scales);
        }
        sync_block();
    }
    finish_tile(a, sums, seat, visitors, room.turned);
}

#define MATMUL(name, parts, ...)                                                                   \
    NAMED_KERNEL(name, matmul_bytes, Product) {                                                    \
        matmul<__VA_ARGS__, parts>(a);                                                             \
    }

/* Those for bytes are named for their kind. */
MATMUL(matmul_floats, 1, Floats)
MATMUL(matmul_bytes_0, 1, Bytes<0, false>)
MATMUL(matmul_bytes_1, 1, Bytes<1, false>)
MATMUL(matmul_bytes_2, 1, Bytes<2, false>)
MATMUL(matmul_bytes_3, 1, Bytes<3, false>)
#if TR_ARCH
MATMUL(mma_halves, 2, Halves)
MATMUL(mma_bytes_0, 1, Bytes<0, true>)
MATMUL(mma_bytes_1, 1, Bytes<1, true>)
MATMUL(mma_bytes_2, 1, Bytes<2, true>)
MATMUL(mma_bytes_3, 1, Bytes<3, true>)
#endif
