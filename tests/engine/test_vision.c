/* What a session keeps of an image, and what it encodes again. tests/model checks the values. */
#include <stdio.h>

#include "engine/pictures.h"

/* Odd, so that rows end inside a word. Both are resized, to 3 x 2 tokens. */
enum { WIDTH = 101, HEIGHT = 59, TOKENS = 6, FRAME_BYTES = 3 * WIDTH * HEIGHT };

static rig *begin(void **state) {
    recipe from = seeing(DENSE_GGUF);
    from.batch_rows = 4; /* less than an image */
    open_rig(*state, from);
    return *state;
}

/* Reads in the rig's session, which must encode this much and agree with a new session. */
static reading assert_encodes(rig *r, tare_message message, int32_t tokens) {
    reading got = read_in(r, r->session, message), expected = read_afresh(r, message);
    assert_int_equal(got.result.encoded_tokens, tokens);
    assert_int_equal(expected.result.encoded_tokens, got.result.image_tokens);
    assert_same_logits(got, expected);
    return got;
}

static void a_second_question_encodes_nothing(void **state) {
    rig *r = begin(state);
    const tare_image images[] = {noise(WIDTH, HEIGHT, 0), noisy_video(WIDTH, HEIGHT, 3, 1)};
    assert_encodes(r, about(images, 2, "What is it?"), 3 * TOKENS);
    reading second = assert_encodes(r, about(images, 2, "Why?"), 0);
    assert_int_equal(second.result.image_tokens, 3 * TOKENS);
    assert_true(second.result.reused_tokens > 3 * TOKENS);
    assert_true(second.result.encode_seconds == 0);
}

static void a_later_turn_encodes_only_its_own_image(void **state) {
    rig *r = begin(state);
    const tare_image images[] = {noise(WIDTH, HEIGHT, 0), noise(WIDTH, HEIGHT, 1)};
    const tare_message messages[] = {about(&images[0], 1, "What is it?"),
                                     {.role = "assistant", .text = "Noise"},
                                     about(&images[1], 1, "And this?")};
    tare_chat_options options = answer_options(r, 4);
    tare_result result = TARE_RESULT_INIT;
    assert_ok(r, tare_chat(r->session, messages, 1, &options, &result, &r->err));
    assert_ok(r, tare_chat(r->session, messages, 3, &options, &result, &r->err));
    assert_int_equal(result.image_tokens, 2 * TOKENS);
    assert_int_equal(result.encoded_tokens, TOKENS);
}

static void one_changed_bit_is_another_image(void **state) {
    rig *r = begin(state);
    const size_t places[] = {0, 3 * WIDTH - 1, (size_t)3 * WIDTH, FRAME_BYTES / 2, FRAME_BYTES - 1};
    uint8_t pixels[FRAME_BYTES];
    paint(pixels, sizeof pixels, 1);
    const tare_image image = {pixels, .width = WIDTH, .height = HEIGHT};
    assert_encodes(r, about(&image, 1, "What?"), TOKENS);
    for (size_t i = 0; i < TR_COUNT(places); i++) {
        pixels[places[i]] ^= 1;
        assert_encodes(r, about(&image, 1, "What?"), TOKENS);
    }
}

static void a_changed_frame_is_encoded_again_with_all_that_follows(void **state) {
    rig *r = begin(state);
    enum { FRAMES = 5, SLICES = 3 };
    uint8_t pixels[FRAMES][FRAME_BYTES];
    paint((uint8_t *)pixels, sizeof pixels, 1);
    double seconds[FRAMES] = {0, 1, 2, 3, 4};
    const tare_image video = {(uint8_t *)pixels, WIDTH, HEIGHT, .frames = FRAMES,
                              .seconds = seconds};
    assert_encodes(r, about(&video, 1, "What?"), SLICES * TOKENS);
    for (int frame = 0; frame < FRAMES; frame++) {
        pixels[frame][FRAME_BYTES - 1] ^= 1;
        assert_encodes(r, about(&video, 1, "What?"), (SLICES - frame / 2) * TOKENS);
    }
    seconds[FRAMES - 1] = 9;
    assert_encodes(r, about(&video, 1, "What?"), TOKENS);
}

static void the_same_bytes_in_another_shape_are_another_image(void **state) {
    rig *r = begin(state);
    const tare_image wide = noise(96, 64, 0), tall = noise(64, 96, 0);
    assert_encodes(r, about(&wide, 1, "What?"), TOKENS);
    assert_encodes(r, about(&tall, 1, "What?"), TOKENS);
}

static void padding_is_no_part_of_an_image(void **state) {
    rig *r = begin(state);
    enum { ROW_BYTES = 3 * WIDTH + 9, FRAMES = 2 };
    uint8_t rows[FRAMES * HEIGHT][ROW_BYTES];
    for (size_t frames = 0; frames <= FRAMES; frames += FRAMES) {
        tare_image tight = noisy_video(WIDTH, HEIGHT, FRAMES, frames);
        tight.frames = frames;
        paint((uint8_t *)rows, sizeof rows, 2);
        for (size_t y = 0; y < TR_COUNT(rows); y++)
            memcpy(rows[y], tight.pixels + y * 3 * WIDTH, (size_t)3 * WIDTH);
        const tare_image padded = {(uint8_t *)rows, WIDTH, HEIGHT, ROW_BYTES, .frames = frames};

        assert_encodes(r, about(&tight, 1, "What?"), TOKENS);
        assert_encodes(r, about(&padded, 1, "What?"), 0);
        rows[TR_MAX(frames, 1) * HEIGHT - 1][3 * WIDTH - 1] ^= 1;
        assert_encodes(r, about(&padded, 1, "What?"), TOKENS);
    }
}

static void a_copy_of_a_session_knows_its_images_and_no_others(void **state) {
    rig *r = begin(state);
    const tare_image theirs = noise(WIDTH, HEIGHT, 0), ours = noise(WIDTH, HEIGHT, 1);
    tare_session *source = open_session(r, 0);
    read_in(r, source, about(&theirs, 1, "What?"));
    read_in(r, r->session, about(&ours, 1, "What?"));
    assert_ok(r, tare_session_copy(r->session, source, &r->err));
    assert_encodes(r, about(&ours, 1, "Why?"), TOKENS);
    assert_ok(r, tare_session_copy(r->session, source, &r->err));
    assert_encodes(r, about(&theirs, 1, "Why?"), 0);
}

static void an_image_that_was_trimmed_or_stepped_over_is_not_reused(void **state) {
    rig *r = begin(state);
    const tare_image image = noise(WIDTH, HEIGHT, 0);
    const tare_message question = about(&image, 1, "What?");
    const int32_t before_image = 4; /* <|im_start|>, user, a new line and <|vision_start|> */
    assert_encodes(r, question, TOKENS);
    assert_ok(r, tare_session_trim(r->session, before_image + TOKENS, &r->err));
    assert_encodes(r, question, 0);
    assert_ok(r, tare_session_trim(r->session, before_image + TOKENS - 1, &r->err));
    assert_encodes(r, question, TOKENS);

    /* The placeholders alone are not the image, nor the image its placeholders. */
    tare_token prompt[64];
    size_t count;
    tare_chat_options options = answer_options(r, 1);
    tare_result result = TARE_RESULT_INIT;
    assert_ok(r, tare_chat_tokenize(r->model, &question, 1, NULL, prompt, TR_COUNT(prompt), &count,
                                    &r->err));
    assert_ok(r, tare_complete(r->session, prompt, count, &options, &result, &r->err));
    assert_int_equal(result.reused_tokens, before_image);
    assert_encodes(r, question, TOKENS);
}

static void resizing_first_changes_nothing(void **state) {
    rig *r = begin(state);
    const tare_image video = noisy_video(WIDTH, HEIGHT, 3, 0);
    tare_image_grid grid = grid_of(r, &video);
    uint8_t *pixels = test_malloc(3 * video.frames * (size_t)grid.width * (size_t)grid.height);
    assert_ok(r, tare_image_resize(r->model, &video, grid.width, grid.height, pixels, &r->err));
    const tare_image resized = {pixels, grid.width, grid.height, .frames = 3, .resized = true};
    reading first = read_afresh(r, about(&resized, 1, "What?"));
    reading later = read_afresh(r, about(&video, 1, "What?"));
    test_free(pixels);
    assert_same_logits(first, later);
}

static void encoding_and_stepping_by_hand_give_what_chat_gives(void **state) {
    rig *r = begin(state);
    const tare_image image = noise(WIDTH, HEIGHT, 0);
    const tare_message question = about(&image, 1, "What?");
    const int32_t start = 4, columns = grid_of(r, &image).columns;
    const size_t feature_size = (size_t)tare_model_get_info(r->model)->feature_size;
    float *features = test_malloc(TOKENS * feature_size * sizeof *features);
    tare_token prompt[64];
    size_t count;
    assert_ok(r, tare_chat_tokenize(r->model, &question, 1, NULL, prompt, TR_COUNT(prompt), &count,
                                    &r->err));
    assert_ok(r, tare_image_encode(r->session, &image, 0, features, NULL, NULL, &r->err));
    assert_int_equal(tare_session_length(r->session), 0);

    reading by_hand, by_chat = read_afresh(r, question);
    for (int32_t i = -start; i < (int32_t)count - start; i++) {
        const int32_t position[] = {start, start + i / columns, start + i % columns};
        tare_row row = {r->session, prompt[start + i], .logits = by_hand.logits};
        if (i >= 0 && i < TOKENS) {
            row.position = position;
            row.features = features + (size_t)i * feature_size;
        }
        assert_ok(r, tare_step(r->model, &row, 1, &r->err));
    }
    test_free(features);
    assert_same_logits(by_hand, by_chat);
}

static bool count_calls(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    return ++*(int *)user;
}

static void too_small_a_context_is_refused_before_encoding(void **state) {
    rig *r = begin(state);
    const tare_image images[] = {noise(WIDTH, HEIGHT, 0), noisy_video(WIDTH, HEIGHT, 4, 0)};
    const tare_message question = about(images, 2, "What?");
    tare_result needed = read_afresh(r, question).result;
    char number[16];
    snprintf(number, sizeof number, " %d ", (int)needed.prompt_tokens);

    tare_session *small = open_session(r, needed.prompt_tokens - 1);
    int32_t held = read_in(r, small, about(NULL, 0, "Hello")).result.prompt_tokens;
    int calls = 0;
    reading got = try_reading(small, question, count_calls, &calls, &r->err);
    assert_int_equal(got.status, TARE_ERROR_CONTEXT_FULL);
    assert_non_null(strstr(r->err.message, number));
    assert_int_equal(got.result.prompt_tokens, needed.prompt_tokens);
    assert_int_equal(got.result.image_tokens, needed.image_tokens);
    assert_int_equal(calls + got.result.encoded_tokens, 0);
    assert_int_equal(tare_session_length(small), held);
    read_in(r, open_session(r, needed.prompt_tokens), question);
}

/* Its pixels are far fewer than it claims, so reading them would crash. */
static void a_video_far_past_the_context_is_refused_unread(void **state) {
    rig *r = begin(state);
    const tare_image video = {&(uint8_t){0}, 1920, 1080, .frames = 768};
    reading got = try_reading(r->session, about(&video, 1, "What?"), NULL, NULL, &r->err);
    assert_int_equal(got.status, TARE_ERROR_CONTEXT_FULL);
    assert_int_equal(got.result.image_tokens, grid_of(r, &video).tokens);
    assert_true(got.result.prompt_tokens > got.result.image_tokens);
}

typedef struct progress {
    uint64_t done, total;
    int calls, mistakes;
} progress;

static bool follow(void *user, uint64_t done, uint64_t total) {
    progress *p = user;
    p->mistakes += done < p->done || done > total || (p->calls++ && total != p->total);
    p->done = done;
    p->total = total;
    return true;
}

static void progress_only_rises_and_ends_at_its_total(void **state) {
    rig *r = begin(state);
    const tare_image images[] = {noise(200, 150, 0), noisy_video(WIDTH, HEIGHT, 4, 0)};
    progress chat = {0}, encode = {0};
    reading got = try_reading(r->session, about(images, 2, "What?"), follow, &chat, &r->err);
    assert_ok(r, got.status);
    assert_int_equal(chat.total, got.result.prompt_tokens);
    float features[TOKENS * 512];
    assert_ok(r, tare_image_encode(r->session, &images[1], 1, features, follow, &encode, &r->err));
    assert_true(encode.calls > 1 && chat.calls > 3 * encode.calls);
    assert_true(chat.done == chat.total && encode.done == encode.total);
    assert_int_equal(chat.mistakes + encode.mistakes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_second_question_encodes_nothing),
        TEST(a_later_turn_encodes_only_its_own_image),
        TEST(one_changed_bit_is_another_image),
        TEST(a_changed_frame_is_encoded_again_with_all_that_follows),
        TEST(the_same_bytes_in_another_shape_are_another_image),
        TEST(padding_is_no_part_of_an_image),
        TEST(a_copy_of_a_session_knows_its_images_and_no_others),
        TEST(an_image_that_was_trimmed_or_stepped_over_is_not_reused),
        TEST(resizing_first_changes_nothing),
        TEST(encoding_and_stepping_by_hand_give_what_chat_gives),
        TEST(too_small_a_context_is_refused_before_encoding),
        TEST(a_video_far_past_the_context_is_refused_unread),
        TEST(progress_only_rises_and_ends_at_its_total),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
