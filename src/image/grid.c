/* Sizes are chosen as transformers' smart_resize chooses them. Where that refuses a picture, as too
 * long or of one frame, the same rule is carried on. */
#include "image/grid.h"

#include <math.h>

#include "base/error.h"

#define PUBLISHED_ASPECT 200
#define DEFAULT_FRAMES_PER_SECOND 2
#define MAX_SECONDS 1e9
#define MAX_VIDEO_TOKENS (1 << 24)

void tr_tiling_limit(tr_tiling *tiling, uint32_t least_tokens, uint32_t most_tokens) {
    uint64_t token_pixels = (uint64_t)tr_token_side(tiling) * tr_token_side(tiling);
    tr_area given = {least_tokens * token_pixels, most_tokens * token_pixels},
            *still = &tiling->still;
    tiling->frame = given;
    if (given.least)
        *still = (tr_area){given.least, TR_MAX(still->most, given.least)};
    if (given.most)
        *still = (tr_area){TR_MIN(still->least, given.most), given.most};
}

/* For `frames` of video. The limit on the whole gives way only to a frame's own least. */
static tr_area video_area(const tr_tiling *tiling, uint64_t frames) {
    uint64_t least = tiling->frame.least * frames;
    uint64_t most = TR_MAX(tiling->video.most, least);
    if (tiling->frame.most)
        most = TR_MIN(most, tiling->frame.most * frames);
    return (tr_area){least ? least : TR_MIN(tiling->video.least, most), most};
}

size_t tr_tiling_most_tokens(const tr_tiling *tiling) {
    double token_pixels = (double)tr_token_side(tiling) * tr_token_side(tiling);
    tr_area pair = video_area(tiling, TR_SLICE_FRAMES);
    double least = (double)TR_MAX(tiling->still.least, pair.least / TR_SLICE_FRAMES) / token_pixels;
    double most = (double)TR_MAX(tiling->still.most, pair.most / TR_SLICE_FRAMES) / token_pixels;
    /* Rounding up can add a row and a column, and a strip keeps a whole row however it shrinks. */
    double grown = least + sqrt(least * PUBLISHED_ASPECT) + sqrt(least / PUBLISHED_ASPECT) + 1;
    return (size_t)ceil(fmax(most, fmax(grown, sqrt(most * PUBLISHED_ASPECT))));
}

typedef struct extent {
    double columns, rows; /* of tokens */
} extent;

static extent fit(double width, double height, double frames, double side, tr_area area) {
    double least = (double)area.least, most = (double)area.most;
    /* remainder() rounds halves to even, as Python does, whatever mode the host has set. */
    extent e = {(width - remainder(width, side)) / side, (height - remainder(height, side)) / side};
    double rounded = frames * e.columns * e.rows * side * side;
    if (rounded > most) {
        double shrink = sqrt(frames * height * width / most);
        e = (extent){fmax(1, floor(width / shrink / side)), fmax(1, floor(height / shrink / side))};
    } else if (rounded < least) {
        double grow = sqrt(least / (frames * height * width));
        e = (extent){ceil(width * grow / side), ceil(height * grow / side)};
    }
    double most_tokens = most / frames / side / side;
    if (width > height * PUBLISHED_ASPECT)
        e.columns = fmax(1, fmin(e.columns, floor(most_tokens / e.rows)));
    if (height > width * PUBLISHED_ASPECT)
        e.rows = fmax(1, fmin(e.rows, floor(most_tokens / e.columns)));
    return e;
}

static extent choose_extent(const tr_tiling *tiling, const tare_image *image) {
    double width = image->width, height = image->height, side = tr_token_side(tiling);
    if (image->resized)
        return (extent){width / side, height / side};
    if (!image->frames)
        return fit(width, height, 1, side, tiling->still);
    double scale = fmax(1, fmax(side / width, side / height));
    size_t frames = tr_round_up(image->frames, TR_SLICE_FRAMES);
    return fit(floor(width * scale), floor(height * scale), (double)frames, side,
               video_area(tiling, frames));
}

bool tr_image_check(const tare_image *image, tare_error *err) {
    if (!image || image->reserved)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "the image is NULL, or its reserved field is set");
    int width = (int)image->width, height = (int)image->height;
    if (width < 1 || height < 1)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "the image is %d x %d pixels", width, height);
    if (TR_MAX(width, height) > TR_MAX_IMAGE_SIDE || (int64_t)width * height > TR_MAX_IMAGE_PIXELS)
        return TR_FAIL(err, TARE_ERROR_LIMIT,
                       "the image is %d x %d; the limit is %d pixels, and %d on a side", width,
                       height, TR_MAX_IMAGE_PIXELS, TR_MAX_IMAGE_SIDE);
    if (image->row_bytes && (image->row_bytes < 3 * (size_t)width || image->row_bytes > INT32_MAX))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "row_bytes is %zu, for %d pixels of 3 bytes",
                       image->row_bytes, width);
    if (image->frames > TR_MAX_FRAMES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "%zu frames are past the limit of %d", image->frames,
                       TR_MAX_FRAMES);
    for (size_t i = 0; image->seconds && i < image->frames; i++)
        if (!(image->seconds[i] >= 0 && image->seconds[i] <= MAX_SECONDS))
            return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                           "the time of frame %zu is not from 0 to a billion seconds", i);
    return true;
}

bool tr_image_measure(const tr_tiling *tiling, const tare_image *image, tare_image_grid *grid,
                      tare_error *err) {
    int32_t side = (int32_t)tr_token_side(tiling);
    if (!tr_image_check(image, err))
        return false;
    if (image->resized && (image->width % side || image->height % side))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "the image is marked as resized, but %d x %d are not multiples of %d",
                       (int)image->width, (int)image->height, (int)side);
    extent e = choose_extent(tiling, image);
    size_t slices = image->frames ? tr_divide_up(image->frames, TR_SLICE_FRAMES) : 1;
    double tokens = e.columns * e.rows * (double)slices;
    if (tokens > MAX_VIDEO_TOKENS || e.columns * e.rows * side * side > TR_MAX_IMAGE_PIXELS)
        return TR_FAIL(err, TARE_ERROR_LIMIT,
                       "resized, the image would pass the limit of %d pixels or %d tokens",
                       TR_MAX_IMAGE_PIXELS, MAX_VIDEO_TOKENS);
    int32_t columns = (int32_t)e.columns, rows = (int32_t)e.rows;
    *grid = (tare_image_grid){columns * side, rows * side,     columns,
                              rows,           (int32_t)slices, (int32_t)tokens};
    return true;
}

double tr_slice_seconds(const tare_image *image, size_t slice) {
    size_t first = tr_slice_frame(image, slice, 0);
    size_t last = tr_slice_frame(image, slice, TR_SLICE_FRAMES - 1);
    return image->seconds ? (image->seconds[first] + image->seconds[last]) / 2
                          : (double)(first + last) / 2 / DEFAULT_FRAMES_PER_SECOND;
}

tr_frame tr_image_frame(const tare_image *image, size_t index) {
    size_t width = (size_t)image->width, height = (size_t)image->height;
    size_t row_bytes = image->row_bytes ? image->row_bytes : 3 * width;
    return (tr_frame){image->pixels + index * height * row_bytes, width, height, row_bytes};
}
