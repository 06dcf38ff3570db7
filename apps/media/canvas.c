#include "media/canvas.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

bool canvas_measure(canvas *c, uint64_t width, uint64_t height, orientation turn, tare_error *err) {
    if (TR_MAX(width, height) > CANVAS_MAX_SIDE || width * height > CANVAS_MAX_PIXELS)
        return TR_FAIL(err, TARE_ERROR_LIMIT,
                       "it is %" PRIu64 " x %" PRIu64 " pixels, past the limit of %d on a side and "
                       "%d in all; scale it down",
                       width, height, CANVAS_MAX_SIDE, CANVAS_MAX_PIXELS);
    *c = (canvas){.width = (int32_t)(turn.transposes ? height : width),
                  .height = (int32_t)(turn.transposes ? width : height)};
    ptrdiff_t right = 3, below = 3 * (ptrdiff_t)c->width;
    if (turn.mirrors) {
        c->origin += (c->width - 1) * right;
        right = -right;
    }
    if (turn.flips) {
        c->origin += (c->height - 1) * below;
        below = -below;
    }
    c->across = turn.transposes ? below : right;
    c->down = turn.transposes ? right : below;
    return true;
}

static size_t area(const canvas *c) {
    return (size_t)c->width * (size_t)c->height;
}

bool canvas_allocate(canvas *c, tr_arena *arena, tare_error *err) {
    c->pixels = tr_alloc(arena, area(c), 3, err);
    return c->pixels != NULL;
}

void canvas_fill_white(canvas *c) {
    memset(c->pixels, 255, 3 * area(c));
}

/* Multiplies two fractions of 255, to the nearest. */
static uint8_t scale(unsigned a, unsigned b) {
    return (uint8_t)((a * b + 127) / 255);
}

void canvas_put(canvas *c, pixel_run run, pixel_layout layout, const uint8_t *from) {
    ptrdiff_t at = c->origin + (ptrdiff_t)run.x * c->across + (ptrdiff_t)run.y * c->down;
    ptrdiff_t stride = (ptrdiff_t)run.step * c->across;
    uint8_t *pixels = c->pixels;
    if (layout == PIXELS_RGB && stride == 3) {
        memcpy(pixels + at, from, 3 * run.count);
        return;
    }
    for (size_t i = 0; i < run.count; i++, at += stride, from += pixel_bytes(layout)) {
        uint8_t *to = pixels + at;
        if (layout == PIXELS_RGB || from[3] == 255) {
            memcpy(to, from, 3);
        } else if (layout == PIXELS_RGBA) {
            for (int k = 0; k < 3; k++)
                to[k] = 255 - scale(255 - from[k], from[3]);
        } else {
            for (int k = 0; k < 3; k++)
                to[k] = scale(from[k], from[3]);
        }
    }
}
