/* The public functions on images. */
#include "engine/encode.h"
#include "image/resize.h"

tare_status tare_image_measure(tare_model *model, const tare_image *image, tare_image_grid *grid,
                               tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, model) && TR_REQUIRE(&call, grid, "the grid is NULL") &&
              tr_model_measure_image(model, image, grid, &call.err);
    return tr_call_end(&call, ok, err);
}

static bool resize(tr_call *call, const tare_image *image, size_t width, size_t height,
                   uint8_t *out) {
    tr_resizer *resizer = tr_resizer_open(&call->arena, image, width, height, &call->err);
    for (size_t index = 0; resizer && index < TR_MAX(image->frames, 1); index++) {
        for (size_t y = 0; y < height; y++, out += 3 * width) {
            if (!tr_not_cancelled(&call->object->cancelled, &call->err))
                return false;
            tr_resizer_row(resizer, tr_image_frame(image, index), y, out);
        }
    }
    return resizer != NULL;
}

tare_status tare_image_resize(tare_model *model, const tare_image *image, int32_t width,
                              int32_t height, uint8_t *pixels, tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, model) && tr_image_check(image, &call.err) &&
              tr_image_check(&(tare_image){.width = width, .height = height}, &call.err) &&
              TR_REQUIRE(&call, image->pixels && pixels, "the pixels are NULL") &&
              resize(&call, image, (size_t)width, (size_t)height, pixels);
    return tr_call_end(&call, ok, err);
}

tare_status tare_image_encode(tare_session *session, const tare_image *image, int32_t index,
                              float *features, tare_progress_fn *on_progress, void *user,
                              tare_error *err) {
    tr_call call;
    tr_slice slice = {image, .index = (size_t)index};
    tr_encoding encoding = {&call, session, on_progress, .user = user};
    bool ok = tr_session_call_begin(&call, session) &&
              tr_model_measure_image(session->model, image, &slice.grid, &call.err) &&
              TR_REQUIRE(&call, image->pixels && features, "the pixels or the features are NULL") &&
              TR_REQUIRE(&call, index >= 0 && index < slice.grid.slices,
                         "the slice is %d; the image's go from 0 to %d", (int)index,
                         (int)slice.grid.slices - 1) &&
              tr_encode(&encoding, &slice, features);
    tr_encoding_release(&encoding);
    return tr_call_end(&call, ok, err);
}
