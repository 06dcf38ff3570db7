/* Heads, the cache and attention. A page is laid out as in vulkan/shaders/cache.glsl. */
#pragma once

#include "common.cuh"

constexpr uint MOST_HEAD = 512;

/* One head's keys, or its values, in one page. */
struct Part {
    byte *start;
    uint type, fours;
    bool is_keys;

    DEVICE uint place(uint slot, uint item, uint items) const {
        return is_keys ? item * PAGE_SLOTS + slot : slot * items + item;
    }

    DEVICE Pair &halves(uint slot, uint four) const {
        return ((Pair *)start)[place(slot, four, fours)];
    }
    DEVICE uint &codes(uint slot, uint four) const {
        return ((uint *)start)[place(slot, four, fours)];
    }

    DEVICE ushort &scale(uint slot, uint four) const {
        return ((ushort *)(start + 4 * PAGE_SLOTS * fours))[place(slot, four / 8, fours / 8)];
    }

    DEVICE Four read(uint slot, uint four) const {
        if (type == F16)
            return floats_of_halves(halves(slot, four));
        Four x = floats_of_bytes(codes(slot, four));
        float unit = from_half(scale(slot, four));
        return {{x[0] * unit, x[1] * unit, x[2] * unit, x[3] * unit}};
    }
};

/* ---- Heads ---- */

struct Heads {
    uint origin[3], flags, size, heads, pairs;
    float epsilon;
    uint cache_type, part_start, head_bytes, spare[5];
    float *result;
    const float *x, *angles, *gains;
    const Row *rows;
};

/* A thread stores one four. The whole block calls it. */
DEVICE void store(const Heads &a, Four x) {
    const Row &row = a.rows[PLACE(1)];
    Part part = {row.pages[row.slot / PAGE_SLOTS] + a.part_start + PLACE(0) * a.head_bytes,
                 a.cache_type, divide_up(a.size, 4), HAS(TR_TO_KEYS)};
    uint slot = row.slot % PAGE_SLOTS, four = thread_index(), codes = 0;
    float largest = across_lanes<LargestBits, 8>(float_of(largest_magnitude(x)));
    if (four >= part.fours)
        return;
    if (a.cache_type == F16) {
        UNROLLED
        for (uint k = 0; k < 4; k++)
            x[k] = x[k] > 65504 ? 65504 : x[k] < -65504 ? -65504 : x[k];
        part.halves(slot, four) = halves_of(x);
        return;
    }
    uint stored =
        bits_of(largest) >= 0x7f800000 ? 0x7e00 /* NaN */ : to_half(least(largest / 127, 512.0f));
    float inverse = from_half(stored) > 0 ? 1 / from_half(stored) : 0;
    UNROLLED
    for (uint k = 0; k < 4; k++)
        codes |= ((uint)nearest(least(most(x[k] * inverse, -127.0f), 127.0f)) & 0xff) << 8 * k;
    part.codes(slot, four) = codes;
    if (four % 8 == 0)
        part.scale(slot, four) = (ushort)stored;
}

NAMED_KERNEL(heads, heads, Heads) {
    constexpr uint THREADS = TR_THREADS_heads;
    static_assert(4 * THREADS == MOST_HEAD);
    SHARED Four fours[THREADS];
    float *head = (float *)fours, squares = 0;
    uint start = (PLACE(1) * a.heads + PLACE(0)) * a.size;
    for (uint i = thread_index(); i < MOST_HEAD; i += THREADS) {
        head[i] = i < a.size ? a.x[start + i] : 0;
        squares += head[i] * head[i];
    }
    if (HAS(TR_WITH_NORM)) {
        float scale = inverse_root(across_block<Sum, THREADS>(squares) / (float)a.size + a.epsilon);
        for (uint i = thread_index(); i < a.size; i += THREADS)
            head[i] *= scale * a.gains[i];
    }
    sync_block();
    for (uint i = thread_index(); HAS(TR_WITH_ROTARY) && i < a.pairs; i += THREADS) {
        float &x = head[HAS(TR_ADJACENT_PAIRS) ? 2 * i : i],
              &y = head[HAS(TR_ADJACENT_PAIRS) ? 2 * i + 1 : i + a.pairs];
        float cosine = a.angles[2 * PLACE(1) * a.pairs + i],
              sine = a.angles[(2 * PLACE(1) + 1) * a.pairs + i];
        float turned = x * cosine - y * sine;
        y = y * cosine + x * sine;
        x = turned;
    }
    sync_block();
    if (HAS(TR_TO_KEYS | TR_TO_VALUES))
        return store(a, fours[thread_index()]);
    for (uint i = thread_index(); i < a.size; i += THREADS)
        a.result[start + i] = head[i];
}

/* ---- Attention ---- */

struct Attention {
    uint origin[3], row_count, heads, size, group, tile_heads, tile_rows, splits, first_page;
    uint keys_start, values_start, head_bytes, key_type, value_type;
    Four *result; /* the shares */
    const float *queries;
    const Row *rows;
};

/* A block's queries, and their running softmax. */
template <uint QUERIES> struct Desk {
    static constexpr uint BUNDLES = QUERIES / 4,
                          MOST_FOURS = QUERIES * 128 < 1024 ? QUERIES * 128 : 1024;
    static constexpr uint ROUNDS = MOST_FOURS / 4 / PAGE_SLOTS;

    Four tile[MOST_FOURS]; /* by four, then by query */
    Four scores[BUNDLES][PAGE_SLOTS];
    float largest[QUERIES], weight[QUERIES], fade[QUERIES];
    uint seen[QUERIES]; /* 0 for a query that is not there */
    uint share_at[QUERIES];

    DEVICE void load(const Attention &a, uint row_span, uint key_head, uint first_in_group,
                     uint fours) {
        ROLLED
        for (uint i = thread_index(); i < QUERIES * fours; i += PAGE_SLOTS) {
            uint query = i % QUERIES, four = i / QUERIES;
            uint row = query / a.tile_heads, in_group = first_in_group + query % a.tile_heads;
            uint head = (PLACE(0) + row) * a.heads + key_head * a.group + in_group;
            bool is_there = row < row_span && in_group < a.group;
            UNROLLED
            for (uint k = 0; k < 4; k++)
                tile[i][k] =
                    is_there && 4 * four + k < a.size
                        ? a.queries[head * a.size + 4 * four + k] * inverse_root((float)a.size)
                        : 0;
            if (four)
                continue;
            seen[query] = is_there ? a.rows[PLACE(0) + row].seen : 0;
            share_at[query] = (PLACE(2) * a.row_count * a.heads + head) * (fours + 1);
            Four so_far =
                is_there && a.first_page ? a.result[share_at[query] + fours] : Four{{LEAST}};
            largest[query] = so_far[0];
            weight[query] = so_far[1];
        }
    }

    /* A thread scores one slot. */
    DEVICE void score(Part keys, uint slots) {
        Four sums[BUNDLES] = {};
        for (uint four = 0; four < keys.fours; four++) {
            Four key = keys.read(least(thread_index(), slots - 1), four);
            UNROLLED
            for (uint query = 0; query < QUERIES; query++)
                sums[query / 4][query % 4] =
                    add_products(sums[query / 4][query % 4], key, tile[four * QUERIES + query]);
        }
        UNROLLED
        for (uint b = 0; b < BUNDLES; b++)
            scores[b][thread_index()] = sums[b];
    }

    /* Each of the two warps turns the scores of half the queries into weights. */
    DEVICE void soften(uint first_slot) {
        uint lane = thread_index() % WARP;
        ROLLED
        for (uint query = thread_index() / WARP; query < QUERIES; query += 2) {
            float &early = scores[query / 4][lane][query % 4],
                  &late = scores[query / 4][lane + WARP][query % 4];
            bool sees_early = first_slot + lane < seen[query],
                 sees_late = first_slot + lane + WARP < seen[query];
            float before = largest[query];
            float top = across_lanes<Largest>(
                most(most(sees_early ? early : LEAST, sees_late ? late : LEAST), before));
            early = sees_early ? exponential(early - top) : 0;
            late = sees_late ? exponential(late - top) : 0;
            float sum = across_lanes<Sum>(early + late);
            if (lane == 0) {
                largest[query] = top;
                fade[query] = exponential(most(before - top, -100.0f));
                weight[query] = weight[query] * fade[query] + sum;
            }
        }
    }

    /* A thread sums four dimensions for four queries. */
    DEVICE void add_values(Four sums[4], Part values, uint slots, uint b, uint four) const {
        UNROLLED
        for (uint i = 0; i < 16; i++)
            sums[i / 4][i % 4] *= fade[4 * b + i / 4];
        for (uint slot = 0; slot < slots; slot++) {
            Four value = values.read(slot, four), weights = scores[b][slot];
            UNROLLED
            for (uint i = 0; i < 16; i++)
                sums[i / 4][i % 4] += weights[i / 4] * value[i % 4];
        }
    }
};

/* 0 unless this block's row is the first of a tile. */
DEVICE uint rows_led(const Attention &a) {
    uint row = PLACE(0), end = row + 1;
    if (row % a.tile_rows && a.rows[row - 1].pages == a.rows[row].pages)
        return 0;
    while (end % a.tile_rows && end < a.row_count && a.rows[end].pages == a.rows[row].pages)
        end++;
    return end - row;
}

template <uint QUERIES> DEVICE void attention(const Attention &a) {
    using D = Desk<QUERIES>;
    SHARED D desk;
    uint row_span = rows_led(a), fours = divide_up(a.size, 4), items = D::BUNDLES * fours;
    if (!row_span)
        return;
    uint group_tiles = divide_up(a.group, a.tile_heads), key_head = PLACE(1) / group_tiles,
         most_seen = 0;
    desk.load(a, row_span, key_head, PLACE(1) % group_tiles * a.tile_heads, fours);
    sync_block();
    for (uint query = 0; query < QUERIES; query++)
        most_seen = most(most_seen, desk.seen[query]);

    Four sums[D::ROUNDS][4] = {};
    UNROLLED
    for (uint i = 0; i < 4 * D::ROUNDS; i++) {
        uint item = thread_index() + i / 4 * PAGE_SLOTS, query = item / fours * 4 + i % 4;
        if (a.first_page && item < items && desk.seen[query])
            sums[i / 4][i % 4] = a.result[desk.share_at[query] + item % fours];
    }

    uint end = least(most_seen, (a.first_page + a.splits * TR_ATTENTION_PAGES) * PAGE_SLOTS);
    ROLLED
    for (uint slot = (a.first_page + PLACE(2)) * PAGE_SLOTS; slot < end;
         slot += a.splits * PAGE_SLOTS) {
        byte *head = a.rows[PLACE(0)].pages[slot / PAGE_SLOTS] + key_head * a.head_bytes;
        uint slots = least(most_seen - slot, PAGE_SLOTS);
        desk.score({head + a.keys_start, a.key_type, fours, true}, slots);
        sync_block();
        desk.soften(slot);
        sync_block();
        UNROLLED
        for (uint round = 0; round < D::ROUNDS; round++)
            if (uint item = thread_index() + round * PAGE_SLOTS; item < items)
                desk.add_values(sums[round], {head + a.values_start, a.value_type, fours, false},
                                slots, item / fours, item % fours);
        sync_block();
    }

    UNROLLED
    for (uint i = 0; i < 4 * D::ROUNDS; i++) {
        uint item = thread_index() + i / 4 * PAGE_SLOTS, query = item / fours * 4 + i % 4;
        if (item < items && desk.seen[query])
            a.result[desk.share_at[query] + item % fours] = sums[i / 4][i % 4];
    }
    if (uint query = thread_index(); query < QUERIES && desk.seen[query])
        a.result[desk.share_at[query] + fours] = {{desk.largest[query], desk.weight[query]}};
}

#define ATTENTION(queries)                                                                         \
    NAMED_KERNEL(attention_##queries, attention, Attention) {                                      \
        attention<queries>(a);                                                                     \
    }

ATTENTION(4)
ATTENTION(8)
ATTENTION(12)
ATTENTION(16)

struct Merge {
    uint origin[3], flags, row_count, heads, size, splits, spare[8];
    float *result;
    const Four *shares;
    Quad *bytes;
};

NAMED_KERNEL(merge, merge, Merge) {
    uint fours = divide_up(a.size, 4), four = thread_index(), head = PLACE(1) * a.heads + PLACE(0);
    uint stride = a.row_count * a.heads * (fours + 1);
    const Four *shares = a.shares + head * (fours + 1);
    float largest = LEAST, weight = 0;
    for (uint split = four % WARP; split < a.splits; split += WARP)
        largest = most(shares[split * stride + fours][0], largest);
    largest = across_lanes<Largest>(largest);

    Four sum = {};
    for (uint split = 0; four < fours && split < a.splits; split++) {
        Four softmax = shares[split * stride + fours], values = shares[split * stride + four];
        float fade = exponential(most(softmax[0] - largest, -100.0f));
        weight += fade * softmax[1];
        UNROLLED
        for (uint k = 0; k < 4; k++)
            sum[k] += fade * values[k];
    }
    UNROLLED
    for (uint k = 0; k < 4; k++)
        if (4 * four + k < a.size)
            a.result[head * a.size + 4 * four + k] = sum[k] /= weight;
    if (HAS(TR_ALSO_AS_BYTES))
        put_as_bytes(a.bytes, PLACE(1), a.heads * fours / 8, PLACE(0) * fours + four, sum,
                     four < fours);
}
