/* The encoder's memory is planned, linear in the pixels, and held only while it is needed. */
#include "base/system.h"
#include "engine/pictures.h"

#define LONGEST_SIDE (1 << 17)
#define MOST_TOKENS 1024
#define RESIZING_BYTES (6 * TR_MIB) /* what any plan allows for the longest strip */

/* Already resident, so that the system's figures leave it out. */
static float *room_for_features(void) {
    static float features[MOST_TOKENS * 512];
    return memset(features, 1, sizeof features);
}

/* Under a limit of exactly the plan, and with the encoder held to its own share of that. */
static void assert_within_plan(rig *r, recipe from, const tare_image *image) {
    tare_plan plan = plan_of(r, from);
    from.memory_limit_bytes = plan.memory.peak_private_bytes;
    open_rig(r, from);
    tare_image_grid grid = grid_of(r, image);
    assert_in_range(grid.columns * grid.rows, 1, MOST_TOKENS);
    tare_memory before = tare_model_memory(r->model);
    uint64_t allowed =
        TR_MAX(before.peak_private_bytes,
               before.total.private_bytes + plan.memory.by_purpose[TARE_FOR_ENCODER].private_bytes);
    tare_status status =
        tare_image_encode(r->session, image, 0, room_for_features(), NULL, NULL, &r->err);
    uint64_t peak = tare_model_memory(r->model).peak_private_bytes;
    if (status != TARE_OK || peak > allowed)
        fail_msg("%d x %d in %d tokens: %llu bytes of %llu: %s", (int)image->width,
                 (int)image->height, (int)grid.tokens, (unsigned long long)peak,
                 (unsigned long long)allowed, status == TARE_OK ? "" : r->err.message);
    assert_int_equal(tare_model_memory(r->model).total.private_bytes, before.total.private_bytes);

    read_in(r, r->session, about(image, 1, "What?"));
    assert_in_range(tare_runtime_memory(r->runtime).peak_private_bytes, 1,
                    plan.memory.peak_private_bytes);
    rig_close(r);
}

static tare_image awkward_image(size_t index) {
    static const int32_t sizes[][3] = {{1, 1},
                                       {33, 31},
                                       {640, 480},
                                       {1400, 1400},
                                       {6400, 32},
                                       {7, 1399},
                                       {LONGEST_SIDE, 1},
                                       {15, LONGEST_SIDE},
                                       {1, 1, 1},
                                       {320, 240, 5},
                                       {3000, 15, 2},
                                       {2, LONGEST_SIDE, 3},
                                       {1, LONGEST_SIDE},
                                       {LONGEST_SIDE, 15}};
    if (index >= TR_COUNT(sizes))
        return (tare_image){0};
    const int32_t *size = sizes[index];
    return size[2] ? noisy_video(size[0], size[1], size[2], 0) : noise(size[0], size[1], 0);
}

static void no_image_passes_the_plan_for_its_token_limits(void **state) {
    const int32_t limits[][2] = {{1, 1}, {16, 16}, {0, 24}, {40, 200}};
    for (size_t limit = 0; limit < (full_run() ? 4 : SANITIZED ? 1 : 2); limit++) {
        tare_image image;
        for (size_t i = 0; (image = awkward_image(i)).pixels; i++) {
            recipe from = seeing((int)((i + limit) % SEEING_MODELS));
            from.image_min_tokens = limits[limit][0];
            from.image_max_tokens = limits[limit][1];
            assert_within_plan(*state, from, &image);
        }
    }
}

static void no_image_passes_the_plan_made_for_it(void **state) {
    tare_image image;
    for (size_t i = 0; (image = awkward_image(i)).pixels; i++) {
        tare_image size_alone = image;
        size_alone.pixels = NULL;
        recipe from = seeing((int)(i % SEEING_MODELS));
        from.image_max_tokens = full_run() ? 400 : SANITIZED ? 8 : 48;
        from.planned_image = &size_alone;
        from.copy_weights = i % 3 == 0;
        assert_within_plan(*state, from, &image);
    }
}

static void the_default_plan_covers_an_image_that_fills_the_context(void **state) {
    recipe from = seeing(EXPERTS_GGUF);
    from.image_min_tokens = 0;
    from.context_tokens = 144;
    const tare_image image = noise(16 * 32, 8 * 32, 0);
    assert_within_plan(*state, from, &image);
}

typedef struct peaks {
    const rig *r;
    uint64_t ledger, system;
} peaks;

static bool note_peaks(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    peaks *p = user;
    p->ledger = TR_MAX(p->ledger, encoder_bytes(p->r));
    p->system = TR_MAX(p->system, tr_process_usage_now().private_bytes);
    return true;
}

static void encoder_memory_is_linear_as_planned_and_returned(void **state) {
    rig *r = *state;
    if (SANITIZED)
        skip();
    float *features = room_for_features();
    uint64_t taken[3];
    for (size_t i = 0; i < TR_COUNT(taken); i++) {
        const tare_image image = noise(512, 256 << i, 0);
        recipe from = seeing(DENSE_GGUF);
        from.planned_image = &image;
        uint64_t planned = plan_of(r, from).memory.by_purpose[TARE_FOR_ENCODER].private_bytes;
        open_rig(r, from);
        digest_of(r, job_named("encode_and_step")); /* touches the threads' stacks */
        uint64_t before = tr_process_usage_now().private_bytes;
        peaks p = {.r = r};
        assert_ok(r, tare_image_encode(r->session, &image, 0, features, note_peaks, &p, &r->err));
        taken[i] = p.system - before;
        print_message("plan %llu, ledger %llu, system %llu\n", (unsigned long long)planned,
                      (unsigned long long)p.ledger, (unsigned long long)taken[i]);
        assert_in_range(planned, p.ledger, p.ledger + RESIZING_BYTES);
        assert_in_range(taken[i], p.ledger / 2, planned);
        assert_in_range(tr_process_usage_now().private_bytes, 1, before + 64 * TR_KIB);
        rig_close(r);
    }
    /* The second doubling adds twice as many pixels as the first. Squared, it would add four times.
     */
    uint64_t first = taken[1] - taken[0];
    assert_in_range(taken[2] - taken[1], first * 18 / 10, first * 22 / 10);
}

static void an_image_beyond_the_plan_is_taken_only_if_it_fits(void **state) {
    rig *r = *state;
    const tare_image small = noise(64, 64, 0), large = noise(512, 384, 0);
    recipe from = seeing(DENSE_GGUF);
    from.planned_image = &large;
    uint64_t enough = plan_of(r, from).memory.peak_private_bytes;
    from.planned_image = &small;
    from.memory_limit_bytes = enough - 1;
    open_rig(r, from);
    read_in(r, r->session, about(&small, 1, "What?"));
    uint64_t peak_before = tare_runtime_memory(r->runtime).peak_private_bytes;

    peaks p = {.r = r};
    reading got = try_reading(r->session, about(&large, 1, "What?"), note_peaks, &p, &r->err);
    assert_int_equal(got.status, TARE_ERROR_MEMORY);
    assert_non_null(strstr(r->err.message, "192 tokens"));
    assert_fails(
        r, tare_image_encode(r->session, &large, 0, room_for_features(), note_peaks, &p, &r->err),
        TARE_ERROR_MEMORY);
    assert_int_equal(p.ledger + encoder_bytes(r), 0);
    assert_in_range(tare_runtime_memory(r->runtime).peak_private_bytes, 1,
                    peak_before + 256 * TR_KIB);
    read_in(r, r->session, about(&small, 1, "What?"));
    rig_close(r);

    /* Twice, because what was set aside for the first must have been given back. */
    from.memory_limit_bytes = enough;
    open_rig(r, from);
    for (size_t seed = 0; seed < 2; seed++) {
        const tare_image image = noise(large.width, large.height, seed);
        read_in(r, r->session, about(&image, 1, "What?"));
    }
}

static bool refuse_if_encoder_is_held(void *user, const char *text, size_t size) {
    (void)text, (void)size;
    return encoder_bytes(user) == 0;
}

static void the_encoder_holds_nothing_during_the_answer(void **state) {
    rig *r = *state;
    open_rig(r, seeing(DENSE_FOLDER));
    const tare_image image = noise(100, 100, 0);
    const tare_message question = about(&image, 1, NULL);
    tare_chat_options options = answer_options(r, 8);
    options.on_text = refuse_if_encoder_is_held;
    assert_ok(r, tare_chat(r->session, &question, 1, &options, NULL, &r->err));
}

static void the_projector_is_shared_unless_it_is_copied(void **state) {
    rig *r = *state;
    recipe from = seeing(DENSE_GGUF), blind = {.path = from.path};
    open_rig(r, blind);
    uint64_t text_bytes = tare_model_get_info(r->model)->weight_bytes;
    rig_close(r);
    for (int copy = 0; copy < 2; copy++) {
        from.copy_weights = copy;
        tare_bytes planned = plan_of(r, from).memory.by_purpose[TARE_FOR_WEIGHTS];
        open_rig(r, from);
        digest_of(r, job_named("caption"));
        tare_bytes held = tare_model_memory(r->model).by_purpose[TARE_FOR_WEIGHTS];
        uint64_t all_bytes = tare_model_get_info(r->model)->weight_bytes;
        assert_true(all_bytes > text_bytes);
        assert_true((copy ? held.private_bytes : held.shared_bytes) >= all_bytes);
        assert_int_equal(copy ? held.shared_bytes : held.private_bytes, 0);
        assert_memory_equal(&held, &planned, sizeof held);
        rig_close(r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(no_image_passes_the_plan_for_its_token_limits),
        TEST(no_image_passes_the_plan_made_for_it),
        TEST(the_default_plan_covers_an_image_that_fills_the_context),
        TEST(encoder_memory_is_linear_as_planned_and_returned),
        TEST(an_image_beyond_the_plan_is_taken_only_if_it_fits),
        TEST(the_encoder_holds_nothing_during_the_answer),
        TEST(the_projector_is_shared_unless_it_is_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
