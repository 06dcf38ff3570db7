/* How a picture is sized, and cut into the patches that an encoder takes. */
#ifndef TR_IMAGE_GRID_H
#define TR_IMAGE_GRID_H

#include "base/common.h"

#define TR_MAX_IMAGE_SIDE (1 << 17)
#define TR_MAX_IMAGE_PIXELS (1 << 28) /* of one frame */
#define TR_MAX_FRAMES (1 << 16)
#define TR_SLICE_FRAMES 2 /* encoded together; a still image fills both */

typedef struct tr_area {
    uint64_t least, most; /* pixels */
} tr_area;

typedef struct tr_tiling {
    uint32_t patch_side; /* pixels */
    uint32_t merge_side; /* patches along the side of a token */
    float mean[3], deviation[3];
    tr_area still;
    tr_area video; /* over all its frames */
    tr_area frame; /* of a video; 0 where only the whole has a limit */
} tr_tiling;

static inline uint32_t tr_token_side(const tr_tiling *tiling) {
    return tiling->patch_side * tiling->merge_side;
}

static inline uint32_t tr_token_patches(const tr_tiling *tiling) {
    return tiling->merge_side * tiling->merge_side;
}

/* Replaces the limits on an image, and on a frame of video, by those that are not 0. */
void tr_tiling_limit(tr_tiling *tiling, uint32_t least_tokens, uint32_t most_tokens);

/* No slice of a picture up to 200 times as long as it is wide has more tokens. */
size_t tr_tiling_most_tokens(const tr_tiling *tiling);

/* Checks all of the image but its pixels. */
bool tr_image_check(const tare_image *image, tare_error *err);

/* Checks it too. */
bool tr_image_measure(const tr_tiling *tiling, const tare_image *image, tare_image_grid *grid,
                      tare_error *err);

static inline size_t tr_slice_tokens(const tare_image_grid *grid) {
    return (size_t)grid->columns * (size_t)grid->rows;
}

/* Which frame stands at `place` in a slice. The last is repeated to fill it. */
static inline size_t tr_slice_frame(const tare_image *image, size_t slice, size_t place) {
    return image->frames ? TR_MIN(slice * TR_SLICE_FRAMES + place, image->frames - 1) : 0;
}

/* The time in the middle of a slice of video. */
double tr_slice_seconds(const tare_image *image, size_t slice);

typedef struct tr_frame {
    const uint8_t *pixels;
    size_t width, height, row_bytes;
} tr_frame;

tr_frame tr_image_frame(const tare_image *image, size_t index);

#endif
