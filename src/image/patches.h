/* From pixels to normalised patches. Tokens go in raster order, and so do the patches of each. */
#ifndef TR_IMAGE_PATCHES_H
#define TR_IMAGE_PATCHES_H

#include "base/arena.h"
#include "image/grid.h"

/* One slice of an image: what is encoded at a time. */
typedef struct tr_slice {
    const tare_image *image;
    tare_image_grid grid;
    size_t index;
} tr_slice;

/* Where the first patch's red values go, for each frame, and the floats from one to the next. */
typedef struct tr_patch_layout {
    float *frames[TR_SLICE_FRAMES];
    size_t patch_stride, channel_stride;
} tr_patch_layout;

/* Takes its working memory from `arena`. */
bool tr_patches_write(const tr_tiling *tiling, const tr_slice *slice, tr_patch_layout layout,
                      tr_arena *arena, const atomic_bool *cancelled, tare_error *err);

/* The most that it takes, for a slice of this many tokens. */
size_t tr_patches_cost(const tr_tiling *tiling, size_t tokens);

typedef struct tr_patch_place {
    size_t row, column;
} tr_patch_place;

tr_patch_place tr_patch_place_of(const tr_tiling *tiling, const tare_image_grid *grid,
                                 size_t patch);

#endif
