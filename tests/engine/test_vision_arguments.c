/* A wrong image is an error with a message, never a crash, and leaves the objects working. */
#include <math.h>

#include "engine/pictures.h"
#include "engine/refusals.h"

/* Where calls that are wrongly accepted may write. */
static float floats[16 * 1024];
static uint8_t bytes[64 * 1024];
static tare_image_grid grid;

static rig *begin(void **state) {
    mistakes = 0;
    open_rig(*state, seeing(DENSE_GGUF));
    return *state;
}

static void finish(rig *r) {
    assert_int_equal(mistakes, 0);
    assert_int_equal(tare_session_length(r->session), 0);
    assert_int_equal(encoder_bytes(r), 0);
    digest_of(r, job_named("caption"));
}

static tare_status ask(rig *r, tare_message message) {
    tare_chat_options options = answer_options(r, 1);
    return tare_chat(r->session, &message, 1, &options, NULL, &r->err);
}

static tare_status encode(rig *r, const tare_image *image, int32_t slice) {
    return tare_image_encode(r->session, image, slice, floats, NULL, NULL, &r->err);
}

static void refuse_options(rig *r, const tare_model_options *options, tare_status expected) {
    tare_plan plan = TARE_PLAN_INIT;
    const char *path = r->recipe.path;
    REFUSED_AS(expected, tare_model_plan(r->runtime, path, options, &plan, &r->err));
    REFUSED_AS(expected, OPENED(r, tare_model_load(r->runtime, path, options, &r->err)));
}

static void refuse_to_see(rig *r, const tare_image *image, tare_status expected) {
    tare_message message = about(image, 1, "What?");
    tare_model_options options = model_options_of(&r->recipe);
    options.planned_image = image;
    size_t count;
    REFUSED_AS(expected, tare_image_measure(r->model, image, &grid, &r->err));
    REFUSED_AS(expected, encode(r, image, 0));
    REFUSED_AS(expected, ask(r, message));
    REFUSED_AS(expected, try_reading(r->session, message, NULL, NULL, &r->err).status);
    REFUSED_AS(expected, tare_chat_tokenize(r->model, &message, 1, NULL, NULL, 0, &count, &r->err));
    refuse_options(r, &options, expected);
}

static void refuse_image(rig *r, const tare_image *image, tare_status expected) {
    refuse_to_see(r, image, expected);
    REFUSED_AS(expected, tare_image_resize(r->model, image, 8, 8, bytes, &r->err));
}

static void null_arguments_are_refused(void **state) {
    rig *r = begin(state);
    tare_error *err = &r->err;
    const tare_image image = noise(40, 40, 0), empty = {.width = 40, .height = 40};
    const tare_message message = about(&image, 1, "What?");
    REFUSED(tare_image_measure(NULL, &image, &grid, err));
    REFUSED(tare_image_measure(r->model, NULL, &grid, err));
    REFUSED(tare_image_measure(r->model, &image, NULL, err));
    REFUSED(tare_image_resize(NULL, &image, 8, 8, bytes, err));
    REFUSED(tare_image_resize(r->model, NULL, 8, 8, bytes, err));
    REFUSED(tare_image_resize(r->model, &empty, 8, 8, bytes, err));
    REFUSED(tare_image_resize(r->model, &image, 8, 8, NULL, err));
    REFUSED(tare_image_encode(NULL, &image, 0, floats, NULL, NULL, err));
    REFUSED(tare_image_encode(r->session, &image, 0, NULL, NULL, NULL, err));
    REFUSED(encode(r, NULL, 0));
    REFUSED(encode(r, &empty, 0));
    REFUSED(tare_chat_prefill(NULL, &message, 1, NULL, floats, NULL, err));
    REFUSED(tare_chat_prefill(r->session, NULL, 1, NULL, floats, NULL, err));
    REFUSED(tare_chat_prefill(r->session, &message, 0, NULL, floats, NULL, err));
    REFUSED(tare_chat_prefill(r->session, &message, 1, NULL, NULL, NULL, err));
    REFUSED(tare_chat_prefill(r->session, &message, 1, &(tare_chat_options){0}, floats, NULL, err));
    REFUSED(tare_chat_prefill(r->session, &message, 1, NULL, floats, &(tare_result){0}, err));
    REFUSED(ask(r, about(NULL, 1, "What?")));
    REFUSED(ask(r, about(&empty, 1, "What?")));
    assert_int_equal(tare_image_measure(r->model, NULL, NULL, NULL), TARE_ERROR_ARGUMENT);
    finish(r);
}

#define WRONG_IMAGE(expected, change)                                                              \
    WITH(tare_image, noise(40, 40, 0), change, refuse_image(r, &o, TARE_ERROR_##expected))

static void wrong_images_are_refused_by_every_call(void **state) {
    rig *r = begin(state);
    const double times[] = {NAN, INFINITY, -1, 1e300};
    WRONG_IMAGE(ARGUMENT, o.width = 0);
    WRONG_IMAGE(ARGUMENT, o.height = 0);
    WRONG_IMAGE(ARGUMENT, o.width = INT32_MIN);
    WRONG_IMAGE(ARGUMENT, o.height = -40);
    WRONG_IMAGE(ARGUMENT, o.row_bytes = 3 * 40 - 1);
    WRONG_IMAGE(ARGUMENT, o.row_bytes = SIZE_MAX);
    WRONG_IMAGE(ARGUMENT, o.reserved = r);
    WRONG_IMAGE(LIMIT, o.width = INT32_MAX);
    WRONG_IMAGE(LIMIT, o.height = (1 << 17) + 1);
    WRONG_IMAGE(LIMIT, o.width = o.height = 1 << 16);
    WRONG_IMAGE(LIMIT, o.frames = (1 << 16) + 1);
    WRONG_IMAGE(LIMIT, o.frames = SIZE_MAX);
    for (size_t i = 0; i < TR_COUNT(times); i++) {
        const double seconds[] = {0, times[i]};
        WRONG_IMAGE(ARGUMENT, (o.frames = 2, o.seconds = seconds));
    }
    WITH(tare_image, noise(64, 40, 0), o.resized = true, refuse_to_see(r, &o, TARE_ERROR_ARGUMENT));
    const tare_image endless = {bytes, 4096, 4096, .frames = 1 << 16, .resized = true};
    refuse_to_see(r, &endless, TARE_ERROR_LIMIT);
    finish(r);
}

static void slices_and_sizes_out_of_range_are_refused(void **state) {
    rig *r = begin(state);
    const tare_image still = noise(40, 40, 0), video = noisy_video(40, 40, 3, 0);
    REFUSED(encode(r, &still, -1));
    REFUSED(encode(r, &still, 1));
    REFUSED(encode(r, &video, 2));
    REFUSED(encode(r, &video, INT32_MIN));
    REFUSED(tare_image_resize(r->model, &still, 0, 8, bytes, &r->err));
    REFUSED(tare_image_resize(r->model, &still, 8, -1, bytes, &r->err));
    REFUSED_AS(TARE_ERROR_LIMIT, tare_image_resize(r->model, &still, INT32_MAX, 8, bytes, &r->err));
    finish(r);
}

static void images_out_of_place_in_the_text_are_refused(void **state) {
    rig *r = begin(state);
    const size_t offsets[][2] = {{1, 0}, {0, 5}, {0, SIZE_MAX}, {0, 2}};
    tare_image images[] = {noise(40, 40, 0), noise(40, 40, 1)};
    for (size_t i = 0; i < TR_COUNT(offsets); i++) {
        images[0].text_offset = offsets[i][0];
        images[1].text_offset = offsets[i][1];
        REFUSED(ask(r, about(images, 2, "a\xc3\xa9z")));
    }
    REFUSED(ask(r, about(images, 2, NULL)));
    finish(r);
}

static void a_template_that_misplaces_images_is_refused(void **state) {
    rig *r = begin(state);
    const char *templates[] = {"no image", "<|image_pad|>", "<|video_pad|><|image_pad|>",
                               "<|image_pad|><|video_pad|><|image_pad|>"};
    const tare_image images[] = {noise(40, 40, 0), noisy_video(40, 40, 2, 0)};
    const tare_message message = about(images, 2, "What?");
    tare_chat_options options = answer_options(r, 1);
    for (size_t i = 0; i < TR_COUNT(templates); i++) {
        options.chat_template = templates[i];
        REFUSED_AS(TARE_ERROR_TEMPLATE,
                   tare_chat(r->session, &message, 1, &options, NULL, &r->err));
    }
    finish(r);
}

static void features_that_are_not_finite_are_refused(void **state) {
    rig *r = begin(state);
    float *last = &floats[tare_model_get_info(r->model)->feature_size - 1];
    const tare_row row = {r->session, .features = floats};
    *last = NAN;
    REFUSED(tare_step(r->model, &row, 1, &r->err));
    *last = -INFINITY;
    REFUSED(tare_step(r->model, &row, 1, &r->err));
    *last = 0;
    finish(r);
}

#define WRONG_OPTION(expected, change)                                                             \
    WITH(tare_model_options, model_options_of(&r->recipe), change,                                 \
         refuse_options(r, &o, TARE_ERROR_##expected))

static void wrong_options_and_projectors_are_refused(void **state) {
    rig *r = begin(state);
    WRONG_OPTION(ARGUMENT, o.image_min_tokens = -1);
    WRONG_OPTION(ARGUMENT, o.image_max_tokens = -1);
    WRONG_OPTION(ARGUMENT, o.image_min_tokens = INT32_MAX);
    WRONG_OPTION(ARGUMENT, o.image_max_tokens = INT32_MAX);
    WRONG_OPTION(ARGUMENT, (o.image_min_tokens = 9, o.image_max_tokens = 8));
    WRONG_OPTION(ARGUMENT, o.text_only = true);
    WRONG_OPTION(FILE, o.projector_path = MODEL("absent.gguf"));
    WRONG_OPTION(FORMAT, o.projector_path = r->recipe.path);
    WRONG_OPTION(FORMAT, o.projector_path = seeing(EXPERTS_GGUF).projector_path);
    assert_non_null(strstr(r->err.message, "another model (tiny-qwen3vlmoe)"));
    finish(r);
}

static void a_model_without_an_encoder_says_why_it_takes_no_image(void **state) {
    rig *r = *state;
    const tare_image image = noise(40, 40, 0);
    mistakes = 0;
    open_rig(r, (recipe){.path = SMALLEST_MODEL});
    refuse_to_see(r, &image, TARE_ERROR_UNSUPPORTED);
    REFUSED(tare_step(r->model, &(tare_row){r->session, .features = floats}, 1, &r->err));
    rig_close(r);

    open_rig(r, (recipe){.path = seeing(DENSE_GGUF).path});
    refuse_to_see(r, &image, TARE_ERROR_ARGUMENT);
    assert_non_null(strstr(r->err.message, "mmproj"));

    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    for (int vocabulary_only = 0; vocabulary_only < 2; vocabulary_only++) {
        options.vocabulary_only = vocabulary_only;
        options.text_only = !vocabulary_only;
        tare_model *model = tare_model_load(r->runtime, seeing(DENSE_FOLDER).path, &options, NULL);
        assert_non_null(model);
        REFUSED(tare_image_measure(model, &image, &grid, &r->err));
        assert_non_null(strstr(r->err.message, "text alone"));
    }
    assert_int_equal(mistakes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(null_arguments_are_refused),
        TEST(wrong_images_are_refused_by_every_call),
        TEST(slices_and_sizes_out_of_range_are_refused),
        TEST(images_out_of_place_in_the_text_are_refused),
        TEST(a_template_that_misplaces_images_is_refused),
        TEST(features_that_are_not_finite_are_refused),
        TEST(wrong_options_and_projectors_are_refused),
        TEST(a_model_without_an_encoder_says_why_it_takes_no_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
