/* 3 by 3 convolution by Winograd's F(4x4, 3x3), as Lavin and Gray give it in "Fast Algorithms for
 * Convolutional Neural Networks". A patch of 6 by 6 pixels and the kernel are each transformed to
 * 36 points. One matmul at each point, transformed back, gives a tile of 4 by 4 pixels for a
 * quarter of the multiplies. */
#include <string.h>

#include "backend/cpu/machine.h"

#define TILE 4
#define PATCH 6
#define POINTS ((size_t)PATCH * PATCH)
#define CHANNELS TR_JOB_ROWS /* that are transformed side by side */
#define TASK_TILES 60
#define SPREAD 16 /* floats between points, or they would all share cache sets */

static const float of_patch[PATCH][PATCH] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                             {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                             {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
static const float of_kernel[PATCH][3] = {{1 / 4.f, 0, 0},
                                          {-1 / 6.f, -1 / 6.f, -1 / 6.f},
                                          {-1 / 6.f, 1 / 6.f, -1 / 6.f},
                                          {1 / 24.f, 1 / 12.f, 1 / 6.f},
                                          {1 / 24.f, -1 / 12.f, 1 / 6.f},
                                          {0, 0, 1}};
static const float to_tile[TILE][PATCH] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

/* A thread's memory for one patch. */
typedef struct desk {
    _Alignas(64) uint8_t panels[TR_PANEL_BYTES];
    float square[POINTS][CHANNELS], halfway[POINTS][CHANNELS], ones[POINTS][CHANNELS];
    const void *inputs[TASK_TILES];
} desk;

_Static_assert(sizeof(desk) <= TR_THREAD_WORK_BYTES, "a thread's memory must hold its desk");

typedef struct pass {
    const tr_machine *m;
    const tr_op *op;
    size_t in_channels, out_channels;

    float *kernels; /* by block of out channels, point, in channel and out channel */
    float *biases;
    float *rooms; /* for each thread: its patches by point and tile, and then their products */
    size_t kernel_point, patch_point, product_point, room; /* floats in each */

    size_t width, height; /* of the result */
    size_t side;          /* of a tile of it */
    size_t tiles_across, tiles, task_tiles;
} pass;

static size_t padded(size_t channels) {
    return tr_round_up(channels, CHANNELS);
}

static pass carve(const tr_machine *m, const tr_op *op, tr_carver *carver) {
    pass p = {m, op, tr_machine_width(m, op->in[0]), .out_channels = tr_machine_width(m, op->out)};
    p.kernel_point = p.in_channels * CHANNELS + SPREAD;
    p.patch_point = TASK_TILES * padded(p.in_channels) + SPREAD;
    p.product_point = TASK_TILES * CHANNELS + SPREAD;
    p.room = POINTS * (p.patch_point + p.product_point);
    size_t blocks = padded(p.out_channels) / CHANNELS;
    p.kernels = tr_carve(carver, blocks * POINTS * p.kernel_point, sizeof(float));
    p.biases = tr_carve(carver, p.out_channels, sizeof(float));
    p.rooms = tr_carve(carver, (size_t)m->threads * p.room, sizeof(float));
    return p;
}

/* Nearly all that the transforms touch is far from the core, in more streams than it follows. */
static void expect(const float *channels, size_t floats_on) {
#ifdef __GNUC__
    uintptr_t start = (uintptr_t)channels + floats_on * sizeof(float); /* perhaps past the end */
    for (size_t at = 0; at < sizeof(float[CHANNELS]); at += 64)
        __builtin_prefetch((void *)(start + at), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
#else
    (void)channels, (void)floats_on;
#endif
}

/* out = matrix * in * transpose(matrix), where an item of either square is a vector of channels. */
static void transform(const pass *p, desk *d, tr_mixing mixing, const float *in, float *out) {
    size_t from = mixing.columns, to = mixing.rows;
    tr_mixing down = {mixing.matrix, to, from, from * mixing.in_stride, from * CHANNELS};
    tr_mixing across = {mixing.matrix, to, from, CHANNELS, mixing.out_stride};
    for (size_t x = 0; x < from; x++)
        p->m->kernels->mix(&down, in + x * mixing.in_stride, d->halfway[x]);
    for (size_t y = 0; y < to; y++)
        p->m->kernels->mix(&across, d->halfway[y * from], out + y * to * mixing.out_stride);
}

static void transform_kernels(void *context, size_t block, int thread) {
    const pass *p = context;
    desk *d = tr_machine_thread_work(p->m, thread);
    size_t first = block * CHANNELS, count = TR_MIN(CHANNELS, p->out_channels - first);
    size_t stride = p->in_channels * TR_TAPS + SPREAD;
    float *decoded = p->rooms + (size_t)thread * p->room;
    for (size_t i = 0; i < count; i++)
        tr_machine_decode(p->m, p->op->weights[0], first + i, decoded + i * stride);
    memset(d->square, 0, sizeof d->square);
    for (size_t in = 0; in < p->in_channels && !tr_machine_cancelled(p->m); in++) {
        for (size_t i = 0; i < count; i++)
            for (size_t tap = 0; tap < TR_TAPS; tap++)
                d->square[tap][i] = decoded[i * stride + in * TR_TAPS + tap];
        transform(p, d, (tr_mixing){of_kernel[0], PATCH, 3, CHANNELS, p->kernel_point},
                  d->square[0], p->kernels + block * POINTS * p->kernel_point + in * CHANNELS);
    }
}

/* ---- Patches ---- */

/* NULL outside the source. */
static const float *source_line(const pass *p, ptrdiff_t y) {
    const tr_convolution *c = &p->op->convolution;
    size_t row = ((size_t)y >> (c->resampling == TR_DOUBLED)) * c->width;
    for (int band = 0; y >= 0 && band < TR_SOURCE_BANDS && p->op->in[band]; band++) {
        size_t rows = tr_value_rows(p->m->program, p->op->in[band]);
        if (row < rows)
            return tr_machine_row(p->m, p->op->in[band], row);
        row -= rows;
    }
    return NULL;
}

static void find_pixels(const pass *p, size_t tile, const float *pixels[POINTS]) {
    const tr_convolution *c = &p->op->convolution;
    ptrdiff_t top = c->top + (ptrdiff_t)(tile / p->tiles_across * TILE);
    size_t left = tile % p->tiles_across * TILE - (c->resampling != TR_HALVED); /* may wrap */
    for (size_t y = 0; y < PATCH; y++) {
        const float *line = source_line(p, top + (ptrdiff_t)y);
        for (size_t x = 0; x < PATCH; x++) {
            size_t column = (left + x) >> (c->resampling == TR_DOUBLED);
            pixels[y * PATCH + x] =
                line && column < c->width ? line + column * p->in_channels : NULL;
        }
    }
}

static void normalise(const float *x, const float *scales, const float *shifts, size_t count,
                      float *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = x[i] * scales[i] + shifts[i];
}

static void transform_patch(const pass *p, desk *d, size_t tile, float *out) {
    tr_value norm = p->op->in[TR_CONVOLVE_FACTORS];
    const float *pixels[POINTS], *scales = tr_machine_row(p->m, norm, 0);
    size_t step = p->op->convolution.resampling == TR_DOUBLED ? TILE / 2 : TILE; /* to the next */
    find_pixels(p, tile, pixels);
    for (size_t first = 0; first < p->in_channels; first += CHANNELS) {
        size_t count = TR_MIN(CHANNELS, p->in_channels - first);
        for (size_t at = 0; at < POINTS; at++) {
            expect(out + first, at * p->patch_point);
            if (pixels[at] && at % PATCH >= PATCH - TILE)
                expect(pixels[at] + first, step * p->in_channels);
            if (!pixels[at] || count < CHANNELS)
                memset(d->square[at], 0, sizeof d->square[at]);
            if (pixels[at] && norm)
                normalise(pixels[at] + first, scales + first, scales + p->in_channels + first,
                          count, d->square[at]);
            else if (pixels[at])
                memcpy(d->square[at], pixels[at] + first, count * sizeof(float));
        }
        float *square = (float *)d->square;
        if (norm) /* which leaves the padding at zero */
            p->m->kernels->swiglu(square, (const float *)d->ones, POINTS * CHANNELS, square);
        transform(p, d, (tr_mixing){of_patch[0], PATCH, PATCH, CHANNELS, p->patch_point}, square,
                  out + first);
    }
}

/* ---- Tiles ---- */

static void multiply(const pass *p, desk *d, size_t block, size_t tiles, float *room) {
    for (size_t point = 0; point < POINTS; point++) {
        const float *kernel = p->kernels + (block * POINTS + point) * p->kernel_point;
        float *products = room + POINTS * p->patch_point + point * p->product_point;
        for (size_t i = 0; i < tiles; i++)
            d->inputs[i] = room + point * p->patch_point + i * padded(p->in_channels);
        p->m->kernels->matmul_by_panels(
            &(tr_matmul_job){.type = TR_F32,
                             .weights = (const uint8_t *)kernel,
                             .row_bytes = sizeof(float[CHANNELS]),
                             .rows = TR_MIN(CHANNELS, p->out_channels - block * CHANNELS),
                             .columns = p->in_channels,
                             .inputs = d->inputs,
                             .tokens = tiles,
                             .out = (float(*)[CHANNELS])products,
                             .next = (const uint8_t *)(kernel + p->kernel_point),
                             .panels = d->panels,
                             .transposed = true});
    }
}

/* A halving convolution keeps every other pixel of the tile. */
static void write_tile(const pass *p, const desk *d, size_t tile, size_t first) {
    size_t top = tile / p->tiles_across * p->side, left = tile % p->tiles_across * p->side;
    size_t count = TR_MIN(CHANNELS, p->out_channels - first), step = TILE / p->side;
    tr_value other = p->op->in[TR_CONVOLVE_PLUS];
    for (size_t y = 0; y < p->side && top + y < p->height; y++) {
        for (size_t x = 0; x < p->side && left + x < p->width; x++) {
            size_t row = (top + y) * p->width + left + x;
            const float *sums = d->square[(y * TILE + x) * step], *biases = p->biases + first;
            const float *plus = other ? (float *)tr_machine_row(p->m, other, row) + first : NULL;
            float *restrict out = (float *)tr_machine_row(p->m, p->op->out, row) + first;
            expect(out, p->side * p->out_channels);
            if (plus)
                expect(plus, p->side * p->out_channels);
            for (size_t i = 0; i < count; i++)
                out[i] = plus ? sums[i] + biases[i] + plus[i] : sums[i] + biases[i];
        }
    }
}

static void convolve_tiles(void *context, size_t task, int thread) {
    const pass *p = context;
    desk *d = tr_machine_thread_work(p->m, thread);
    size_t first = task * p->task_tiles, tiles = TR_MIN(p->task_tiles, p->tiles - first);
    float *room = p->rooms + (size_t)thread * p->room;
    for (size_t at = 0; at < POINTS; at++)
        for (size_t i = 0; i < CHANNELS; i++)
            d->ones[at][i] = 1;
    for (size_t i = 0; i < tiles && !tr_machine_cancelled(p->m); i++)
        transform_patch(p, d, first + i, room + i * padded(p->in_channels));
    for (size_t at = 0; at < p->out_channels && !tr_machine_cancelled(p->m); at += CHANNELS) {
        multiply(p, d, at / CHANNELS, tiles, room);
        for (size_t i = 0; i < tiles; i++) {
            transform(p, d, (tr_mixing){to_tile[0], TILE, PATCH, p->product_point, CHANNELS},
                      room + POINTS * p->patch_point + i * CHANNELS, (float *)d->square);
            write_tile(p, d, first + i, at);
        }
    }
}

static void convolve_band(pass *p, const tr_op *op) {
    size_t threads = (size_t)p->m->threads;
    p->op = op;
    p->width = tr_resampled(op->convolution.resampling, op->convolution.width);
    p->height = tr_value_rows(p->m->program, op->out) / p->width;
    p->side = op->convolution.resampling == TR_HALVED ? TILE / 2 : TILE;
    p->tiles_across = tr_divide_up(p->width, p->side);
    p->tiles = p->tiles_across * tr_divide_up(p->height, p->side);
    p->task_tiles =
        tr_divide_up(p->tiles, tr_round_up(tr_divide_up(p->tiles, TASK_TILES), threads));
    tr_pool_run(p->m->pool, convolve_tiles, p, tr_divide_up(p->tiles, p->task_tiles));
}

size_t tr_cpu_convolve_work(const tr_machine *m, const tr_op *op) {
    tr_carver carver = {NULL, 0};
    carve(m, op, &carver);
    return carver.used;
}

/* The bands of one convolution share its transformed kernels. */
size_t tr_cpu_convolve(tr_machine *m, const tr_op *op, const tr_op *end) {
    pass p = carve(m, op, &(tr_carver){m->work, 0});
    tr_machine_decode(m, op->weights[1], 0, p.biases);
    tr_pool_run(m->pool, transform_kernels, &p, padded(p.out_channels) / CHANNELS);
    size_t count = 0;
    while (op + count < end && op[count].kind == op->kind && op[count].weights[0] == op->weights[0])
        convolve_band(&p, &op[count++]);
    return count;
}
