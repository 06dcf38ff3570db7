/* A picture's memory is planned, and each stage holds its own only while it runs. */
#include "base/system.h"
#include "engine/fixture.h"

#define LATENT_CHANNELS 16
#define SIDE 128

static tare_memory planned_memory(rig *r, const tare_picture_options *options) {
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, tare_diffuser_plan(r->diffuser, options, &plan, &r->err));
    return plan.memory;
}

/* About 400 of the tiny vocabulary's tokens. */
static const char *long_prompt(void) {
    static char text[401];
    return memset(text, '~', sizeof text - 1);
}

static void assert_within_plan(rig *r, recipe from, const tare_picture_options *options) {
    open_rig(r, from);
    uint64_t planned = planned_memory(r, options).peak_private_bytes;
    rig_close(r);
    from.memory_limit_bytes = planned;
    open_rig(r, from);
    assert_ok(r, generate(r, options));
    assert_in_range(tare_runtime_memory(r->runtime).peak_private_bytes, planned / 2, planned);
    rig_close(r);
}

static void no_picture_passes_its_plan(void **state) {
    rig *r = *state;
    static const int32_t sizes[][2] = {{16, 16}, {48, 32}, {16, 144}, {176, 16}, {112, 96}};
    for (size_t i = 0; i < (SANITIZED ? 1 : TR_COUNT(sizes)); i++) {
        r->recipe = painting((int)(i % PAINTING_MODELS));
        r->recipe.threads = 1 + (int32_t)i % 3;
        picture_parts parts;
        tare_picture_options kinds[] = {small_picture(r), elaborate_picture(r, &parts)};
        kinds[0].prompt = i == 1 ? long_prompt() : "";
        kinds[1].negative_prompt = i == 2 ? long_prompt() : NULL;
        kinds[1].preview_shrink = 1 + (int32_t)i % 2;
        kinds[1].steps = 1;
        for (size_t k = 0; k < TR_COUNT(kinds); k++) {
            kinds[k].width = sizes[i][0];
            kinds[k].height = sizes[i][1];
            assert_within_plan(r, r->recipe, &kinds[k]);
        }
    }
}

static void the_plan_without_a_prompt_covers_any(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    tare_picture_options options = small_picture(r);
    options.prompt = long_prompt();
    uint64_t needed = planned_memory(r, &options).peak_private_bytes;
    options.prompt = NULL;
    assert_true(planned_memory(r, &options).peak_private_bytes >= needed);
}

static bool never_called(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    fail_msg("the work began");
    return false;
}

static void a_picture_that_cannot_fit_is_refused_before_any_work(void **state) {
    rig *r = *state;
    recipe from = painting(SEPARATE_FILES);
    open_rig(r, from);
    tare_picture_options large = small_picture(r);
    large.width = large.height = 512;
    large.on_progress = never_called;
    from.memory_limit_bytes = planned_memory(r, &large).peak_private_bytes - 1;
    rig_close(r);
    open_rig(r, from);
    assert_fails(r, generate(r, &large), TARE_ERROR_MEMORY);
    assert_non_null(strstr(r->err.message, "width and height"));
    assert_in_range(tare_runtime_memory(r->runtime).peak_private_bytes, 1,
                    from.memory_limit_bytes / 4);
    digest_of(r, job_named("text_to_picture"));
}

/* What a picture holds at a moment: its stages by the ledger, and all of it by the system. */
typedef struct holding {
    uint64_t ledger, system;
} holding;

typedef struct holdings {
    const rig *r;
    uint64_t system_before;
    holding first, stepping, last;
} holdings;

static holding holding_now(const holdings *h) {
    tare_memory now = tare_diffuser_memory(h->r->diffuser);
    uint64_t system = tr_process_usage_now().private_bytes;
    return (holding){now.by_purpose[TARE_FOR_SCRATCH].private_bytes +
                         now.by_purpose[TARE_FOR_CACHE].private_bytes,
                     system - TR_MIN(system, h->system_before)};
}

static bool note_progress(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    holdings *h = user;
    h->last = holding_now(h);
    h->first = h->first.ledger ? h->first : h->last;
    return true;
}

static bool note_step(void *user, const tare_preview *preview) {
    (void)preview;
    holdings *h = user;
    h->stepping = holding_now(h);
    return true;
}

static holdings watch(rig *r, tare_picture_options options) {
    static uint8_t pixels[3 * SIDE * SIDE];
    memset(pixels, 1, sizeof pixels); /* resident before the system is asked */
    holdings h = {r, .system_before = tr_process_usage_now().private_bytes};
    options.width = options.height = SIDE;
    options.on_progress = note_progress;
    options.on_preview = note_step;
    options.user = &h;
    uint64_t planned = planned_memory(r, &options).peak_private_bytes;
    assert_ok(r, tare_diffuser_generate(r->diffuser, &options, pixels, NULL, &r->err));
    assert_in_range(TR_MAX(h.stepping.system, h.last.system), h.last.ledger / 4, planned);
    assert_int_equal(holding_now(&h).ledger, 0);
    assert_in_range(holding_now(&h).system, 0, 128 * TR_KIB);
    return h;
}

/* The VAE of a whole picture is compared with the VAE alone, and steps after a source with steps
 * after none. Only the prompt's states and the programs may pass from stage to stage. */
static void each_stage_returns_its_memory_before_the_next(void **state) {
    static const float latent[LATENT_CHANNELS * SIDE / 8 * SIDE / 8];
    const uint64_t carried = 512 * TR_KIB, programs = 512 * TR_KIB;
    rig *r = *state;
    if (SANITIZED)
        skip();
    open_rig(r, painting(SEPARATE_FILES));
    digest_of(r, job_named("text_to_picture")); /* the C library sets itself up */
    picture_parts parts;
    tare_picture_options plain = small_picture(r), decoding = plain;
    plain.prompt = long_prompt();
    tare_picture_options sourced = plain;
    sourced.source = elaborate_picture(r, &parts).source;
    decoding.steps = 0;
    decoding.noise = latent;
    decoding.noise_count = TR_COUNT(latent);

    holdings alone = watch(r, decoding), whole = watch(r, plain), from_source = watch(r, sourced);
    print_message(
        "the VAE alone: %llu by the ledger, %llu by the system; last of all: %llu, %llu\n",
        (unsigned long long)alone.last.ledger, (unsigned long long)alone.last.system,
        (unsigned long long)from_source.last.ledger, (unsigned long long)from_source.last.system);
    assert_true(TR_MIN(whole.first.ledger, whole.stepping.ledger) > 2 * carried);
    assert_in_range(from_source.last.ledger, alone.last.ledger, alone.last.ledger + carried);
    assert_in_range(from_source.last.system, 1, alone.last.system + carried + programs);
    assert_int_equal(from_source.stepping.ledger, whole.stepping.ledger);
    assert_in_range(from_source.stepping.system, 1, whole.stepping.system + programs);
}

static bool refuse_private_weights(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    rig *r = user;
    tare_bytes weights = tare_diffuser_memory(r->diffuser).by_purpose[TARE_FOR_WEIGHTS];
    r->digest = weights.shared_bytes;
    return weights.private_bytes == 0;
}

static void a_lora_is_mapped_beside_the_weights_for_one_picture(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    uint64_t own_bytes = tare_diffuser_memory(r->diffuser).total.shared_bytes;
    uint8_t pixels[3 * 16 * 16];
    picture_parts parts;
    tare_picture_options options = elaborate_picture(r, &parts);
    options.on_preview = NULL;
    options.on_progress = refuse_private_weights;
    assert_ok(r, tare_diffuser_generate(r->diffuser, &options, pixels, NULL, &r->err));
    assert_true(r->digest > own_bytes);
    assert_int_equal(tare_diffuser_memory(r->diffuser).total.shared_bytes, own_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(no_picture_passes_its_plan),
        TEST(the_plan_without_a_prompt_covers_any),
        TEST(a_picture_that_cannot_fit_is_refused_before_any_work),
        TEST(each_stage_returns_its_memory_before_the_next),
        TEST(a_lora_is_mapped_beside_the_weights_for_one_picture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
