/* The tables through which kernels decode the IQ types and MXFP4. */
#include <string.h>

#include "backend/gpu/device.h"
#include "weights/iq_grids.h"

typedef struct tables {
    int8_t iq4[256][4],
        mxfp4[256][4];      /* by a byte of two codes: the low one's value, 0, the high's */
    int8_t iq1[2][2048][8]; /* in eighths: moved up, then moved down */
    int8_t iq2_xxs[256][8], iq2_xs[512][8], iq2_s[1024][8];
    int8_t iq3_xxs[256][4], iq3_s[512][4];
} tables;

_Static_assert(sizeof(tables) <= TR_TABLES_BYTES, "the tables must fit their buffer");

static void write_pairs(int8_t out[256][4], const int8_t values[16]) {
    for (size_t byte = 0; byte < 256; byte++)
        memcpy(out[byte], (int8_t[4]){values[byte & 15], 0, values[byte >> 4], 0}, 4);
}

void tr_tables_write(uint8_t out[TR_TABLES_BYTES]) {
    tables *t = (tables *)out;
    write_pairs(t->iq4, tr_iq4_values);
    write_pairs(t->mxfp4, tr_mxfp4_values);
    for (size_t point = 0; point < TR_COUNT(tr_iq1_grid); point++) {
        for (size_t i = 0; i < 8; i++) {
            t->iq1[0][point][i] = (int8_t)(8 * tr_iq1_grid[point][i] + 1);
            t->iq1[1][point][i] = (int8_t)(8 * tr_iq1_grid[point][i] - 1);
        }
    }
    memcpy(t->iq2_xxs, tr_iq2_xxs_grid, sizeof t->iq2_xxs);
    memcpy(t->iq2_xs, tr_iq2_xs_grid, sizeof t->iq2_xs);
    memcpy(t->iq2_s, tr_iq2_s_grid, sizeof t->iq2_s);
    memcpy(t->iq3_xxs, tr_iq3_xxs_grid, sizeof t->iq3_xxs);
    memcpy(t->iq3_s, tr_iq3_s_grid, sizeof t->iq3_s);
}

tr_span tr_table_for(const tr_gpu *gpu, tr_type type) {
    static const size_t offsets[TR_TYPE_COUNT] = {
        [TR_IQ4_NL] = offsetof(tables, iq4),      [TR_IQ4_XS] = offsetof(tables, iq4),
        [TR_MXFP4] = offsetof(tables, mxfp4),     [TR_IQ1_S] = offsetof(tables, iq1),
        [TR_IQ1_M] = offsetof(tables, iq1),       [TR_IQ2_XXS] = offsetof(tables, iq2_xxs),
        [TR_IQ2_XS] = offsetof(tables, iq2_xs),   [TR_IQ2_S] = offsetof(tables, iq2_s),
        [TR_IQ3_XXS] = offsetof(tables, iq3_xxs), [TR_IQ3_S] = offsetof(tables, iq3_s)};
    return (tr_span){&gpu->tables, offsets[type], 0, false};
}
