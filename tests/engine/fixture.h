/* What the engine's tests share. They use the engine through tare.h alone, and take from src/base
 * only threads and the system's figures. */
#ifndef TESTS_ENGINE_FIXTURE_H
#define TESTS_ENGINE_FIXTURE_H

#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "support/cmocka_all.h"
#include "support/jobs.h"

#define MODEL(name) TEST_MODELS "/" name
#define SMALLEST_MODEL MODEL("tiny-qwen2.gguf")
#define RECURRENT_MODEL MODEL("tiny-qwen35.gguf")
#define SLIDING_MODEL MODEL("tiny-gemma4.gguf")
#define VOCABULARY 387 /* of every tiny model */

#if defined(TARE_HEAP_BLOCKS) || defined(TARE_EMULATED)
#define SANITIZED true /* so all is slow, and the system's figures for memory are the tool's */
#else
#define SANITIZED false
#endif

static inline bool full_run(void) {
    return getenv("TARE_TEST_FULL") != NULL;
}

/* `call` gives a status, and reports to the rig's error. */
#define assert_ok(r, call)                                                                         \
    do {                                                                                           \
        if ((call) != TARE_OK)                                                                     \
            fail_msg("%s: %s", #call, (r)->err.message);                                           \
    } while (0)

#define assert_fails(r, call, expected)                                                            \
    do {                                                                                           \
        (r)->err = (tare_error){0};                                                                \
        tare_status given = (call);                                                                \
        if (given != (expected) || (r)->err.status != given || !(r)->err.message[0])               \
            fail_msg("%s gave %d, not %s: %s", #call, given, #expected, (r)->err.message);         \
    } while (0)

/* The status of a call that gives a handle. */
#define OPENED(r, call) ((call) ? TARE_OK : (r)->err.status)

static inline void open_rig(rig *r, recipe from) {
    from.path = from.path ? from.path : SMALLEST_MODEL;
    from.threads = from.threads ? from.threads : 2;
    assert_ok(r, rig_open(r, from));
    if (!from.diffuser_path)
        assert_int_equal(tare_model_get_info(r->model)->vocabulary_size, VOCABULARY);
}

#define Z_IMAGE(name) MODEL("z-image-tiny/" name)

enum { SEPARATE_FILES, DIFFUSERS_FOLDER, PAINTING_MODELS };

static inline recipe painting(int which) {
    if (which == DIFFUSERS_FOLDER)
        return (recipe){.threads = 2,
                        .diffuser_path = Z_IMAGE("diffusers"),
                        .lora_path = Z_IMAGE("loras/split.safetensors")};
    return (recipe){.threads = 2,
                    .diffuser_path = Z_IMAGE("diffusion-q8_0.gguf"),
                    .text_encoder_path = Z_IMAGE("llm.gguf"),
                    .vae_path = Z_IMAGE("vae.safetensors"),
                    .lora_path = Z_IMAGE("loras/fused.safetensors")};
}

enum { DENSE_GGUF, EXPERTS_FOLDER, EXPERTS_GGUF, DENSE_FOLDER, SEEING_MODELS };

/* A model that sees, and leaves small images small. */
static inline recipe seeing(int which) {
    static const char *const paths[SEEING_MODELS][2] = {
        {MODEL("tiny-qwen3vl.gguf"), MODEL("tiny-qwen3vl-mmproj.gguf")},
        {MODEL("tiny-qwen3vlmoe")},
        {MODEL("tiny-qwen3vlmoe.gguf"), MODEL("tiny-qwen3vlmoe-mmproj.gguf")},
        {MODEL("tiny-qwen3vl")}};
    return (recipe){paths[which][0], paths[which][1], .threads = 2, .context_tokens = 1024,
                    .image_min_tokens = 1};
}

static inline tare_plan plan_of(rig *r, recipe from) {
    tare_model_options options = model_options_of(&from);
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, rig_open_runtime(r, from));
    assert_ok(r, tare_model_plan(r->runtime, from.path, &options, &plan, &r->err));
    rig_close(r);
    return plan;
}

static inline tare_plan plan_in_use(rig *r) {
    tare_plan plan = TARE_PLAN_INIT;
    assert_ok(r, tare_model_get_plan(r->model, &plan, &r->err));
    return plan;
}

static inline uint64_t encoder_bytes(const rig *r) {
    return tare_model_memory(r->model).by_purpose[TARE_FOR_ENCODER].private_bytes;
}

static inline tare_session *open_session(rig *r, int32_t context_tokens) {
    tare_session_options options = TARE_SESSION_OPTIONS_INIT;
    options.context_tokens = context_tokens;
    tare_session *session;
    assert_ok(r, OPENED(r, session = tare_session_open(r->model, &options, &r->err)));
    return session;
}

/* Free its `bytes` with test_free. */
static inline tare_save_options save_to_memory(rig *r, tare_session *session) {
    tare_save_options options = TARE_SAVE_OPTIONS_INIT;
    assert_ok(r, tare_session_save(session, &options, &options.byte_count, &r->err));
    options.bytes = test_malloc(options.byte_count);
    assert_ok(r, tare_session_save(session, &options, NULL, &r->err));
    return options;
}

/* A fixed text of ordinary tokens. */
static inline tare_token token_at(size_t position) {
    return (tare_token)((position * position + 37 * position + 11) % (VOCABULARY - 3));
}

static inline void write_tokens(tare_token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        tokens[i] = token_at(i);
}

/* The same text as a step of the rig's session, with no logits. */
static inline void write_rows(const rig *r, tare_row *rows, size_t count) {
    for (size_t i = 0; i < count; i++)
        rows[i] = (tare_row){.session = r->session, .token = token_at(i)};
}

static inline uint64_t digest_of(rig *r, const job *work) {
    r->digest = 0;
    if (work->run(r) != TARE_OK)
        fail_msg("%s: %s", work->name, r->err.message);
    return r->digest;
}

static inline const job *job_named(const char *name) {
    for (size_t i = 0; i < job_count; i++)
        if (strcmp(jobs[i].name, name) == 0)
            return &jobs[i];
    for (size_t i = 0; i < picture_job_count; i++)
        if (strcmp(picture_jobs[i].name, name) == 0)
            return &picture_jobs[i];
    abort();
}

static inline void assert_jobs_agree(rig *in_worker, rig *in_host) {
    for (const job *work = jobs; work < jobs + job_count; work++) {
        bool should_differ = work == job_named("plan"); /* it counts the worker */
        if (!work->is_slow && can_run(in_worker, work) &&
            (digest_of(in_worker, work) != digest_of(in_host, work)) != should_differ)
            fail_msg("%s of %s", work->name, in_worker->recipe.path);
    }
}

/* The ways to end a call that is running on the rig's session. */
typedef void action_fn(rig *r);

static inline void cancel(rig *r) {
    tare_session_cancel(r->session);
}

static inline void close_session(rig *r) {
    tare_session_close(r->session);
}

static inline void close_model(rig *r) {
    tare_model_close(r->model);
}

static action_fn *const endings[] = {cancel, close_session, close_model, rig_close};

/* Each test gets a rig that is not yet open, and need not close it. */
static inline int make_rig(void **state) {
    return (*state = calloc(1, sizeof(rig))) == NULL;
}

static inline int free_rig(void **state) {
    rig_close(*state);
    free(*state);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_rig, free_rig)

#endif
