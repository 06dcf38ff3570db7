#include "cli/survey.h"

#include "base/file.h"
#include "cli/context.h"

/* Beside the file, a decoder holds its result and, at worst, a progressive JPEG's coefficients for
 * whole blocks. */
#define DECODING_BYTES_PER_PIXEL 11
#define DECODING_BLOCK_SIDE 32
#define DECODING_BYTES TR_MIB
#define PADDING_BYTES (64 * TR_KIB) /* of an arena */

static bool may_see(const model_settings *model) {
    return model->projector_path ||
           (!model->no_projector && tr_path_kind_of(model->path) == TR_PATH_FOLDER);
}

bool survey_open(loaded_model *loaded, app_context *app, model_settings *model, tare_error *err) {
    model_settings light = *model;
    light.is_survey = true;
    light.sees = may_see(model);
    light.planned_image = (tare_image){0};
    light.context_tokens = light.batch_rows = light.sessions = light.threads = 1;
    light.memory_limit_bytes = 0;
    light.copy_weights = false;
    bool ok = model_open(loaded, app, &light, err);
    if (!ok && model->copy_weights && err->status == TARE_ERROR_FILE) { /* it may not be mappable */
        model_close(loaded);
        light.copy_weights = true;
        ok = model_open(loaded, app, &light, err);
    }
    model->sees = ok && loaded->info->feature_size;
    return ok;
}

static bool try_loading(app_context *app, model_settings *model, tare_error *err) {
    loaded_model loaded;
    bool ok = survey_open(&loaded, app, model, err);
    model_close(&loaded);
    return ok;
}

bool survey_sight(app_context *app, model_settings *model, tare_error *err) {
    if (!may_see(model) || try_loading(app, model, err))
        return true;
    if (!model->projector_is_from_hub || err->status == TARE_CANCELLED)
        return false;
    tare_error reason = *err;
    model->projector_path = NULL;
    if (!try_loading(app, model, err))
        return false;
    app_note(app, "going on with text alone: %s", reason.message);
    return true;
}

void forecast_add(forecast *ahead, const attachment *a, model_settings *model) {
    const tare_image *image = &a->clip.image;
    uint64_t pixels = (uint64_t)tr_round_up((size_t)image->width, DECODING_BLOCK_SIDE) *
                      tr_round_up((size_t)image->height, DECODING_BLOCK_SIDE);
    uint64_t file_bytes = a->is_video ? 0 : os_file_size(a->path);
    ahead->decoding_bytes = TR_MAX(ahead->decoding_bytes,
                                   DECODING_BYTES + file_bytes + pixels * DECODING_BYTES_PER_PIXEL);
    if (a->grid.columns * a->grid.rows <= ahead->slice_tokens)
        return;
    ahead->slice_tokens = a->grid.columns * a->grid.rows;
    model->planned_image = (tare_image){.width = a->grid.width, a->grid.height, .resized = true};
}

uint64_t forecast_resized_bytes(const attachment *a) {
    uint64_t frames = TR_MAX(a->clip.image.frames, 1);
    return PADDING_BYTES + frames * 3 * (uint64_t)a->grid.width * (uint64_t)a->grid.height;
}

uint64_t forecast_picture_bytes(const forecast *ahead, const tare_memory *plan) {
    uint64_t encoder = plan->by_purpose[TARE_FOR_ENCODER].private_bytes;
    return ahead->resized_bytes + TR_MAX(ahead->decoding_bytes, encoder) - encoder;
}

static bool measure_turn(conversation *c, model_settings *model, const char *prompt,
                         forecast *ahead, tare_error *err) {
    if (!conversation_measure(c, prompt, &ahead->prompt_tokens, err) ||
        !context_choose(c, ahead->prompt_tokens, &ahead->context_tokens, err))
        return false;
    for (size_t i = 0; i < c->attached; i++) {
        const attachment *a = &c->attachments[i];
        forecast_add(ahead, a, model);
        ahead->image_tokens += (size_t)a->grid.tokens;
        ahead->resized_bytes += forecast_resized_bytes(a);
        attachment_note_size(a, c->app);
    }
    return true;
}

bool survey_turn(conversation *c, model_settings *model, const attachment_settings *attachments,
                 const char *prompt, forecast *ahead, tare_error *err) {
    loaded_model loaded = {0};
    *ahead = (forecast){0};
    bool ok = (attachments->count || survey_sight(c->app, model, err)) &&
              survey_open(&loaded, c->app, model, err) &&
              (!attachments->count || model_check_sees(loaded.model, err)) &&
              conversation_start(c, loaded.model, attachments, err) &&
              measure_turn(c, model, prompt, ahead, err);
    conversation_clear(c);
    model_close(&loaded);
    return ok;
}
