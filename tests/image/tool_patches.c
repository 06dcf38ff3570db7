/* Cuts the pixels on standard input into patches, and writes their floats in transformers' layout.
 *
 *     image_patches MODEL WIDTH HEIGHT FRAMES
 *
 * The model gives the limits and the colours. FRAMES is 0 for a still image. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "engine/model.h"
#include "image/patches.h"

static bool read_pixels(tr_arena *arena, tare_image *image, tare_error *err) {
    size_t count = (size_t)image->width * (size_t)image->height * TR_MAX(image->frames, 1);
    uint8_t *pixels = tr_alloc(arena, count, 3, err);
    image->pixels = pixels;
    return pixels && (fread(pixels, 3, count, stdin) == count ||
                      TR_FAIL(err, TARE_ERROR_FILE, "too few pixels"));
}

static bool write_patches(tr_arena *arena, const tr_tiling *tiling, const tare_image *image,
                          tare_error *err) {
    tr_slice slice = {.image = image};
    if (!tr_image_measure(tiling, image, &slice.grid, err))
        return false;
    size_t area = (size_t)tiling->patch_side * tiling->patch_side;
    size_t channel_values = TR_SLICE_FRAMES * area, patch_values = 3 * channel_values;
    size_t count = tr_slice_tokens(&slice.grid) * tr_token_patches(tiling) * patch_values;
    float *values = TR_NEW(arena, float, count, err);
    if (!values)
        return false;
    tr_patch_layout layout = {{values, values + area}, patch_values, channel_values};
    for (; slice.index < (size_t)slice.grid.slices; slice.index++)
        if (!tr_patches_write(tiling, &slice, layout, arena, NULL, err) ||
            fwrite(values, sizeof *values, count, stdout) != count)
            return false;
    return true;
}

int main(int count, char **arguments) {
    if (count != 5)
        return 2;
    tare_image image = {.width = (int32_t)strtol(arguments[2], NULL, 10),
                        .height = (int32_t)strtol(arguments[3], NULL, 10),
                        .frames = strtoul(arguments[4], NULL, 10)};
    tare_error err = {0};
    tr_account account;
    tr_account_init_root(&account, NULL);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_ENCODER);
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    tare_model *model = runtime ? tare_model_load(runtime, arguments[1], NULL, &err) : NULL;
    bool ok = model && read_pixels(&arena, &image, &err) &&
              write_patches(&arena, &model->graph.encoder.tiling, &image, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    tr_arena_release(&arena);
    tare_runtime_close(runtime);
    return !ok;
}
