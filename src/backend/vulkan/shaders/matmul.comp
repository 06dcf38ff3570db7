/* A tile of weights times a tile of tokens. Both are decoded into shared memory, a step along the
 * groups at a time, and each thread sums four rows for four tokens. */
#version 460
#extension GL_EXT_spirv_intrinsics : enable
#include "common.glsl"

layout(local_size_x = 256) in;

#include "product.glsl"

const uint TILE = TR_MATMUL_TILE, SIDE = TILE / 4;
const uint PADDED = TILE + 1; /* or the threads that load one row would share a bank */

/* A thread loads for one place in each tile, as one of four. */
#define LOADED (THREAD / 4)
#define PART (THREAD % 4)
#define MY_ROW(i) (THREAD % SIDE + (i)*SIDE)
#define MY_TOKEN(i) (THREAD / SIDE + (i)*SIDE)

#ifdef BYTES
const uint STEP = 4;
shared uvec4 row_codes[STEP][2][PADDED], token_codes[STEP][2][PADDED];
shared vec4 row_scales[STEP][PADDED], token_scales[STEP][PADDED];

void load_step(uint first, uint x_row) {
    uint index = min(first + PART, groups - 1);
    Group w = group_at(weights, row_start(PLACE.z, PLACE.x * TILE + LOADED), index, table);
    Inputs v = inputs_at(x_row, index);
    row_codes[PART][0][LOADED] = w.low;
    row_codes[PART][1][LOADED] = w.high;
    row_scales[PART][LOADED] = vec4(w.scales, w.offsets);
    token_codes[PART][0][LOADED] = v.low;
    token_codes[PART][1][LOADED] = v.high;
    token_scales[PART][LOADED] = vec4(v.scales, 0);
}

void add_step(inout mat4 sums, uint first) {
    for (uint k = 0; k < min(STEP, groups - first); k++) {
        Inputs v[4];
        UNROLLED
        for (uint t = 0; t < 4; t++)
            v[t] = Inputs(token_codes[k][0][MY_TOKEN(t)], token_codes[k][1][MY_TOKEN(t)],
                          token_scales[k][MY_TOKEN(t)].xyz);
        UNROLLED
        for (uint r = 0; r < 4; r++) {
            vec4 scales = row_scales[k][MY_ROW(r)];
            Group w =
                Group(row_codes[k][0][MY_ROW(r)], row_codes[k][1][MY_ROW(r)], scales.xy, scales.zw);
            UNROLLED
            for (uint t = 0; t < 4; t++)
                sums[t][r] += multiply(w, v[t]);
        }
    }
}
#else
const uint STEP = 1;
shared vec4 row_values[8][PADDED], token_values[8][PADDED];

void load_step(uint index, uint x_row) {
    UNROLLED
    for (uint i = 0; i < 8; i += 4)
        token_values[i + PART][LOADED] = Vectors(x).at[(x_row * groups + index) * 8 + i + PART];
    if (IS_FLOAT) {
        eight_at(weights, row_start(PLACE.z, PLACE.x * TILE + LOADED), 4 * index + PART,
                 row_values[2 * PART][LOADED], row_values[2 * PART + 1][LOADED]);
    } else if (THREAD < TILE) {
        vec4 w[8];
        floats_at(weights, row_start(PLACE.z, PLACE.x * TILE + THREAD), index, table, w);
        UNROLLED
        for (uint i = 0; i < 8; i++)
            row_values[i][THREAD] = w[i];
    }
}

void add_step(inout mat4 sums, uint first) {
    for (uint k = 0; k < 8; k++) {
        mat4 w, v;
        UNROLLED
        for (uint i = 0; i < 4; i++) {
            w[i] = row_values[k][MY_ROW(i)];
            v[i] = token_values[k][MY_TOKEN(i)];
        }
        sums += transpose(w) * v;
    }
}
#endif

void main() {
    uint visitors = visitor_count(), first_visitor = PLACE.y * TILE;
    if (first_visitor >= visitors)
        return;
    uint x_row = input_row(visitor(min(first_visitor + LOADED, visitors - 1)));
    mat4 sums = mat4(0);
    for (uint first = 0; first < groups; first += STEP) {
        load_step(first, x_row);
        barrier();
        add_step(sums, first);
        barrier();
    }
    for (uint i = 0; i < 16; i++) {
        uint index = first_visitor + MY_TOKEN(i / 4), row = PLACE.x * TILE + MY_ROW(i % 4);
        if (index < visitors && row < piece_rows)
            finish(visitor(index), row, sums[0][0]);
        /* Moving the next sum to the front keeps them all in registers. */
        sums = mat4(sums[0].yzw, sums[1], sums[2], sums[3], 0);
    }
}
