/* Images, and questions about them. */
#ifndef TESTS_ENGINE_PICTURES_H
#define TESTS_ENGINE_PICTURES_H

#include "engine/fixture.h"

#define NOISE_BYTES (6 * TR_MIB)

/* The first call paints the pixels that all of them share, so make it from the main thread. */
static inline tare_image noise(int32_t width, int32_t height, size_t seed) {
    static uint8_t pixels[NOISE_BYTES];
    static bool painted;
    if (!painted)
        paint(pixels, sizeof pixels, 0);
    painted = true;
    assert_true(seed + 3 * (size_t)width * (size_t)height <= sizeof pixels);
    return (tare_image){pixels + seed, .width = width, .height = height};
}

static inline tare_image noisy_video(int32_t width, int32_t height, int32_t frames, size_t seed) {
    tare_image video = noise(width, height * frames, seed);
    video.height = height;
    video.frames = (size_t)frames;
    return video;
}

static inline tare_message about(const tare_image *images, size_t count, const char *text) {
    return (tare_message){"user", text, .images = images, .image_count = count};
}

static inline tare_image_grid grid_of(rig *r, const tare_image *image) {
    tare_image_grid grid = {0};
    assert_ok(r, tare_image_measure(r->model, image, &grid, &r->err));
    return grid;
}

/* What a model made of a prompt. Logits tell prompts apart where a few tokens might not. */
typedef struct reading {
    tare_status status;
    tare_result result;
    float logits[VOCABULARY];
} reading;

/* Asserts nothing, so any thread may call it. `on_progress` may be NULL. */
static inline reading try_reading(tare_session *session, tare_message message,
                                  tare_progress_fn *on_progress, void *user, tare_error *err) {
    reading got = {.result = TARE_RESULT_INIT};
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.on_progress = on_progress;
    options.user = user;
    got.status = tare_chat_prefill(session, &message, 1, &options, got.logits, &got.result, err);
    return got;
}

static inline reading read_in(rig *r, tare_session *session, tare_message message) {
    reading got = try_reading(session, message, NULL, NULL, &r->err);
    assert_ok(r, got.status);
    assert_int_equal(encoder_bytes(r), 0);
    return got;
}

static inline reading read_afresh(rig *r, tare_message message) {
    tare_session *session = open_session(r, 0);
    reading got = read_in(r, session, message);
    tare_session_close(session);
    return got;
}

#define assert_same_logits(a, b) assert_memory_equal((a).logits, (b).logits, sizeof(a).logits)

#endif
