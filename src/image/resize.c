#include "image/resize.h"

#include <math.h>
#include <string.h>

#define CHANNELS 3
#define MOST_FRACTION_BITS 22
#define FEW_PIXELS (1 << 22)

typedef struct window {
    uint32_t first, count; /* source pixels */
} window;

/* How each pixel along one side of the result is made. */
typedef struct filter {
    size_t size, most_taps;
    window *windows;
    int16_t *weights; /* most_taps for each */
    int fraction_bits;
} filter;

struct tr_resizer {
    filter across, down;
    bool is_down_first;
    uint8_t *between; /* the last down.most_taps source rows, resized across; or one row, down */
    size_t rows_read;
    int32_t *sums;
};

/* Keys' cubic, with a = -1/2. */
static double cubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static window weigh(size_t source, size_t size, size_t index, double *weights) {
    double scale = (double)source / (double)size, stretch = fmax(scale, 1), total = 0;
    double centre = scale * ((double)index + 0.5);
    size_t first = (size_t)fmax(centre - 2 * stretch + 0.5, 0);
    size_t end = TR_MIN((size_t)(centre + 2 * stretch + 0.5), source);
    for (size_t i = first; i < end; i++)
        total += weights[i - first] = cubic(((double)i - centre + 0.5) * (1 / stretch));
    for (size_t i = first; i < end; i++)
        weights[i - first] /= total;
    return (window){(uint32_t)first, (uint32_t)(end - first)};
}

static bool make_filter(filter *f, tr_arena *arena, size_t source, size_t size, tare_error *err) {
    f->size = size;
    f->most_taps = TR_MIN(2 * tr_divide_up(2 * TR_MAX(source, size), size) + 1, source);
    double *exact = TR_NEW(arena, double, f->most_taps, err), largest = 0;
    if (!exact || !(f->windows = TR_NEW(arena, window, size, err)) ||
        !(f->weights = TR_NEW(arena, int16_t, size * f->most_taps, err)))
        return false;

    for (size_t i = 0; i < size; i++) {
        f->windows[i] = weigh(source, size, i, exact);
        for (size_t k = 0; k < f->windows[i].count; k++)
            largest = fmax(largest, exact[k]);
    }
    while (f->fraction_bits < MOST_FRACTION_BITS &&
           round(ldexp(largest, f->fraction_bits + 1)) <= INT16_MAX)
        f->fraction_bits++;
    for (size_t i = 0; i < size; i++)
        for (size_t k = 0, taps = weigh(source, size, i, exact).count; k < taps; k++)
            f->weights[i * f->most_taps + k] = (int16_t)round(ldexp(exact[k], f->fraction_bits));
    return true;
}

/* PyTorch goes across first, and the order shows in the rounding. But a column that becomes a row
 * would then pass through a square. The other order passes through less than either picture. */
static bool must_go_down_first(const tare_image *image, uint64_t width, uint64_t height) {
    uint64_t both = (uint64_t)image->width * (uint64_t)image->height + width * height;
    return width * (uint64_t)image->height > 4 * both + FEW_PIXELS;
}

tr_resizer *tr_resizer_open(tr_arena *arena, const tare_image *image, size_t width, size_t height,
                            tare_error *err) {
    tr_resizer *r = TR_NEW(arena, tr_resizer, 1, err);
    if (!r || !make_filter(&r->across, arena, (size_t)image->width, width, err) ||
        !make_filter(&r->down, arena, (size_t)image->height, height, err))
        return NULL;
    r->is_down_first = must_go_down_first(image, width, height);
    size_t bytes = (r->is_down_first ? (size_t)image->width : width) * CHANNELS;
    r->between = tr_alloc(arena, r->is_down_first ? 1 : r->down.most_taps, bytes, err);
    return r->between && (r->sums = TR_NEW(arena, int32_t, bytes, err)) ? r : NULL;
}

static uint8_t to_byte(int32_t sum, int fraction_bits) {
    int32_t rounded = TR_MAX(sum + (1 << (fraction_bits - 1)), 0) >> fraction_bits;
    return (uint8_t)TR_MIN(rounded, UINT8_MAX);
}

static void resize_across(filter f, const uint8_t *source, uint8_t *restrict out) {
    for (size_t x = 0; x < f.size; x++, out += CHANNELS) {
        const uint8_t *pixel = source + (size_t)f.windows[x].first * CHANNELS;
        const int16_t *weights = f.weights + x * f.most_taps;
        int32_t red = 0, green = 0, blue = 0;
        for (size_t k = 0; k < f.windows[x].count; k++, pixel += CHANNELS) {
            red += weights[k] * pixel[0];
            green += weights[k] * pixel[1];
            blue += weights[k] * pixel[2];
        }
        out[0] = to_byte(red, f.fraction_bits);
        out[1] = to_byte(green, f.fraction_bits);
        out[2] = to_byte(blue, f.fraction_bits);
    }
}

/* The source is a ring: its row i is at i % source.height. */
static void resize_down(const tr_resizer *r, tr_frame source, size_t y, uint8_t *out) {
    const filter down = r->down;
    const size_t bytes = source.width * CHANNELS;
    window rows = down.windows[y];
    int32_t *restrict sums = memset(r->sums, 0, bytes * sizeof *sums);
    for (size_t k = 0; k < rows.count; k++) {
        const uint8_t *row = source.pixels + (rows.first + k) % source.height * source.row_bytes;
        int16_t weight = down.weights[y * down.most_taps + k];
        for (size_t i = 0; i < bytes; i++)
            sums[i] += weight * row[i];
    }
    for (size_t i = 0; i < bytes; i++)
        out[i] = to_byte(sums[i], down.fraction_bits);
}

void tr_resizer_row(tr_resizer *r, tr_frame frame, size_t y, uint8_t *out) {
    const size_t bytes = r->across.size * CHANNELS;
    if (frame.width == r->across.size && frame.height == r->down.size) {
        memcpy(out, frame.pixels + y * frame.row_bytes, bytes);
        return;
    }
    if (r->is_down_first) {
        resize_down(r, frame, y, r->between);
        resize_across(r->across, r->between, out);
        return;
    }
    tr_frame ring = {.pixels = r->between,
                     .width = r->across.size,
                     .height = r->down.most_taps,
                     .row_bytes = bytes};
    window rows = r->down.windows[y];
    if (y == 0)
        r->rows_read = 0;
    for (; r->rows_read < rows.first + rows.count; r->rows_read++)
        resize_across(r->across, frame.pixels + r->rows_read * frame.row_bytes,
                      r->between + r->rows_read % ring.height * bytes);
    resize_down(r, ring, y, out);
}
