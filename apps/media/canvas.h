/* Where a decoder puts its pixels. They become RGB, and upright, on their way in. */
#ifndef TARE_APPS_MEDIA_CANVAS_H
#define TARE_APPS_MEDIA_CANVAS_H

#include "base/arena.h"

/* The library's limits, applied here before any pixel is allocated. */
#define CANVAS_MAX_SIDE (1 << 17)
#define CANVAS_MAX_PIXELS (1 << 28)

/* What turns stored pixels upright, in this order. */
typedef struct orientation {
    bool transposes;
    bool mirrors; /* left and right */
    bool flips;   /* top and bottom */
} orientation;

typedef enum pixel_layout {
    PIXELS_RGB,
    PIXELS_RGBA,         /* not premultiplied; shown over white */
    PIXELS_INVERTED_CMYK /* 255 is no ink */
} pixel_layout;

static inline size_t pixel_bytes(pixel_layout layout) {
    return layout == PIXELS_RGB ? 3 : 4;
}

typedef struct canvas {
    int32_t width, height; /* as shown */
    uint8_t *pixels;
    ptrdiff_t origin, across, down; /* bytes to the first stored pixel, and to its neighbours */
} canvas;

/* Takes the stored size, and refuses one past the limits. */
bool canvas_measure(canvas *c, uint64_t width, uint64_t height, orientation turn, tare_error *err);

bool canvas_allocate(canvas *c, tr_arena *arena, tare_error *err);
void canvas_fill_white(canvas *c);

/* Pixels of one stored row: `count` of them, from column x, `step` columns apart. */
typedef struct pixel_run {
    size_t x, y, count, step;
} pixel_run;

void canvas_put(canvas *c, pixel_run run, pixel_layout layout, const uint8_t *from);

#endif
