#include "image/patches.h"

#include "base/error.h"
#include "image/resize.h"

/* Resizing keeps some bytes for each pixel along a side: of the source, and of the result. */
#define SOURCE_SIDES_BYTES (32 * (size_t)TR_MAX_IMAGE_SIDE)
#define RESULT_SIDE_BYTES 64

size_t tr_patches_cost(const tr_tiling *tiling, size_t tokens) {
    return SOURCE_SIDES_BYTES + (tokens + 1) * tr_token_side(tiling) * RESULT_SIDE_BYTES;
}

tr_patch_place tr_patch_place_of(const tr_tiling *tiling, const tare_image_grid *grid,
                                 size_t patch) {
    size_t merge = tiling->merge_side, columns = (size_t)grid->columns;
    size_t token = patch / (merge * merge), within = patch % (merge * merge);
    return (tr_patch_place){token / columns * merge + within / merge,
                            token % columns * merge + within % merge};
}

typedef struct cutter {
    size_t side, merge, columns; /* pixels in a patch, patches in a token, and tokens in a row */
    tr_patch_layout layout;
    float values[3][256]; /* of each byte, by channel */
} cutter;

static void cut_row(const cutter *c, const uint8_t *pixels, size_t y, float *frame) {
    size_t row = y / c->side;
    for (size_t column = 0; column < c->columns * c->merge; column++, pixels += 3 * c->side) {
        size_t token = row / c->merge * c->columns + column / c->merge;
        size_t patch = (token * c->merge + row % c->merge) * c->merge + column % c->merge;
        float *out = frame + patch * c->layout.patch_stride + y % c->side * c->side;
        for (size_t channel = 0; channel < 3; channel++, out += c->layout.channel_stride)
            for (size_t x = 0; x < c->side; x++)
                out[x] = c->values[channel][pixels[3 * x + channel]];
    }
}

bool tr_patches_write(const tr_tiling *tiling, const tr_slice *slice, tr_patch_layout layout,
                      tr_arena *arena, const atomic_bool *cancelled, tare_error *err) {
    size_t width = (size_t)slice->grid.width, height = (size_t)slice->grid.height;
    cutter c = {tiling->patch_side, tiling->merge_side, (size_t)slice->grid.columns,
                .layout = layout};
    for (size_t channel = 0; channel < 3; channel++)
        for (int byte = 0; byte < 256; byte++)
            c.values[channel][byte] =
                ((float)byte - tiling->mean[channel] * 255) / (tiling->deviation[channel] * 255);
    tr_resizer *resizer = tr_resizer_open(arena, slice->image, width, height, err);
    uint8_t *pixels = resizer ? tr_alloc(arena, width, 3, err) : NULL;
    if (!pixels)
        return false;

    for (size_t first = 0, end; first < TR_SLICE_FRAMES; first = end) {
        size_t index = tr_slice_frame(slice->image, slice->index, first);
        for (end = first + 1; end < TR_SLICE_FRAMES; end++) /* a repeated frame is resized once */
            if (tr_slice_frame(slice->image, slice->index, end) != index)
                break;
        for (size_t y = 0; y < height; y++) {
            if (!tr_not_cancelled(cancelled, err))
                return false;
            tr_resizer_row(resizer, tr_image_frame(slice->image, index), y, pixels);
            for (size_t place = first; place < end; place++)
                cut_row(&c, pixels, y, layout.frames[place]);
        }
    }
    return true;
}
