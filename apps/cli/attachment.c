#include "cli/attachment.h"

#include "base/file.h"

#define AT(field) offsetof(attachment_settings, field)
#define MAX_FRAMES 65536

/* ---- Flags ---- */

static bool add_path(const flag_use *use, tr_text path, bool is_video, tare_error *err) {
    attachment_settings *s = use->field;
    attachment *items =
        tr_grow(use->arena, s->items, &s->capacity, s->count + 1, sizeof *items, err);
    if (!items)
        return false;
    s->items = items;
    items[s->count] = (attachment){tr_text_copy(use->arena, path, err), .is_video = is_video};
    return items[s->count++].path != NULL;
}

static bool add_paths(const flag_use *use, bool is_video, tare_error *err) {
    bool is_list = tr_path_kind_of(use->value) == TR_PATH_MISSING;
    for (const char *rest = use->value;; rest++) {
        tr_text path = {rest, strcspn(rest, is_list ? "," : "")};
        if (!path.size)
            return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                           "expected a path, or several apart by commas, but found '%.200s'",
                           use->value);
        if (!add_path(use, path, is_video, err))
            return false;
        rest += path.size;
        if (!*rest)
            return true;
    }
}

static bool parse_images(const flag_use *use, tare_error *err) {
    return add_paths(use, false, err);
}

static bool parse_videos(const flag_use *use, tare_error *err) {
    return add_paths(use, true, err);
}

const flag_spec attachment_flags[] = {
    {"--image", "FILE", parse_images,
     .help = "a JPEG, PNG or WebP to go before the text; may repeat"},
    {"--video", "FILE", parse_videos, .help = "the same for a video, which ffmpeg reads"},
    {"--fps --video-fps", "X", flag_double, AT(sampling.frames_per_second), .least = 0.0001,
     .most = 1000, .help = "frames to take from each second of it [2]"},
    {"--max-frames", "N", flag_integer, AT(sampling.max_frames), .least = 1, .most = MAX_FRAMES,
     .help = "the most frames, spread over its length [768]"},
    {0}};

/* ---- Before decoding ---- */

bool attachments_probe(attachment_settings *settings, tr_arena *arena, tare_error *err) {
    for (size_t i = 0; i < settings->count; i++)
        if (!attachment_probe(&settings->items[i], arena, settings->sampling, err))
            return false;
    return true;
}

bool attachment_probe(attachment *a, tr_arena *arena, video_sampling sampling, tare_error *err) {
    if (a->is_video)
        return video_probe(arena, a->path, sampling, os_interrupted(), &a->clip, err);
    /* A pipe can be read only once. */
    return os_is_regular_file(a->path)
               ? picture_probe(arena->account, a->path, &a->clip.image, err)
               : picture_read(arena, a->path, os_interrupted(), &a->clip.image, err);
}

bool model_check_sees(tare_model *model, tare_error *err) {
    tare_image_grid grid;
    if (tare_model_get_info(model)->feature_size)
        return true;
    /* The library knows whether a model of this kind could see. */
    if (tare_image_measure(model, &(tare_image){.width = 1, .height = 1}, &grid, err) !=
        TARE_ERROR_ARGUMENT)
        return false;
    return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                   "the model needs its vision projector to take images; add --mmproj FILE, or "
                   "leave out --no-mmproj if you gave it");
}

bool attachment_measure(attachment *a, tare_model *model, tare_error *err) {
    return model_check_sees(model, err) &&
           (tare_image_measure(model, &a->clip.image, &a->grid, err) == TARE_OK ||
            TR_FAIL_IN(err, "%s", a->path));
}

const char *attachment_remedy(bool is_video) {
    return is_video ? "lower --fps, --max-frames or --image-max-tokens"
                    : "lower --image-max-tokens";
}

void attachment_note_size(const attachment *a, app_context *app) {
    if (a->grid.tokens > MANY_IMAGE_TOKENS)
        app_note(app, "%s takes %d tokens; to save time and memory, %s", a->path,
                 (int)a->grid.tokens, attachment_remedy(a->is_video));
}

/* ---- Decoding ---- */

static bool keep_resized(attachment *a, tare_model *model, tare_error *err) {
    if (!attachment_measure(a, model, err)) /* again: the file may have changed */
        return false;
    int32_t width = a->grid.width, height = a->grid.height;
    uint8_t *pixels = tr_alloc(&a->pixels, (size_t)width * (size_t)height, 3, err);
    if (!pixels || tare_image_resize(model, &a->clip.image, width, height, pixels, err) != TARE_OK)
        return TR_FAIL_IN(err, "%s", a->path);
    a->clip.image = (tare_image){pixels, width, height, .resized = true};
    return true;
}

static bool read_picture(attachment *a, tare_model *model, tare_error *err) {
    tr_arena full_size = tr_arena_make(a->pixels.account, TARE_FOR_ENCODER);
    bool ok = (a->clip.image.pixels ||
               picture_read(&full_size, a->path, os_interrupted(), &a->clip.image, err)) &&
              keep_resized(a, model, err);
    tr_arena_release(&full_size);
    return ok;
}

static bool read_video(attachment *a, tare_model *model, app_context *app, tare_error *err) {
    progress_line progress = progress_start(&app->log, "Reading the video");
    a->clip.on_progress = progress_update;
    a->clip.user = &progress;
    bool ok = video_read(&a->pixels, model, &a->clip, os_interrupted(), err);
    a->clip.user = NULL;
    progress_end(&progress);
    return ok && attachment_measure(a, model, err);
}

bool attachment_read(attachment *a, tare_model *model, app_context *app, tare_error *err) {
    a->pixels = tr_arena_make(&app->account, TARE_FOR_ENCODER);
    return a->is_video ? read_video(a, model, app, err) : read_picture(a, model, err);
}

void attachment_release(attachment *a) {
    tr_arena_release(&a->pixels);
    a->clip.image.pixels = NULL;
}
