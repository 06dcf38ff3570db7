/* What the tests that go through the stand-in share. pytest starts them, with a driver chosen. */
#ifndef TESTS_BACKEND_VULKAN_FIXTURE_H
#define TESTS_BACKEND_VULKAN_FIXTURE_H

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/vulkan/standin/controls.h"
#include "engine/pictures.h"

#define EXPERTS_MODEL MODEL("tiny-qwen3moe.gguf")
#define QUANTISED_MODEL MODEL("tiny-mixed.gguf")
#define PROMPT_ROWS 12 /* too many for the matrix-vector kernels */
#define IMAGE_SIDE 64
#define IMAGE_TOKENS 4

/* Of the logits' size. This only tells right from wrong; tests/model measures accuracy. */
#define ALLOWED_ERROR 0.06

/* ---- The stand-in ---- */

/* A slot is at most a quarter of an allocation, so even a tiny model goes round the ring. */
#define SMALL_RING "allocation=256K"

/* Compiling is most of what a test costs, so one that reads no answer does without. */
#define NO_KERNELS "broken=anything"

static struct {
    standin_set_fn *set;
    standin_count_fn *count;
    standin_failed_fn *failed;
} standin;

static inline void find_in_standin(const char *name, void *function) {
    void *library = dlopen(STANDIN, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    memcpy(function, &symbol, sizeof symbol);
}

static inline void standin_set_number(const char *name, uint64_t number) {
    char word[64];
    snprintf(word, sizeof word, "%s=%llu", name, (unsigned long long)number);
    standin.set(word);
}

/* ---- Recipes and answers ---- */

/* Small, and on the stand-in's best device unless it names another. */
static inline recipe on_gpu(recipe from) {
    from.path = from.path ? from.path : SMALLEST_MODEL;
    from.threads = 2;
    from.context_tokens = from.context_tokens ? from.context_tokens : 128;
    from.batch_rows = from.batch_rows ? from.batch_rows : 32;
    from.device = from.device ? from.device : "vulkan";
    from.vulkan_library = STANDIN;
    return from;
}

static inline recipe seeing_on_gpu(void) {
    recipe from = seeing(DENSE_GGUF);
    from.context_tokens = 128;
    return on_gpu(from);
}

/* The logits after a prompt, which has an image if the model sees, and after one more token. */
typedef struct answer {
    float logits[2][VOCABULARY];
} answer;

/* With NO_KERNELS the features may be anything, and a step takes only finite ones. */
static inline tare_status encode_into(rig *r, tare_row *rows, float *features) {
    size_t size = (size_t)tare_model_get_info(r->model)->feature_size;
    tare_image image = noise(IMAGE_SIDE, IMAGE_SIDE, 0);
    tare_status status = tare_image_encode(r->session, &image, 0, features, NULL, NULL, &r->err);
    for (size_t i = 0; i < IMAGE_TOKENS * size; i++)
        features[i] = isfinite(features[i]) ? features[i] : 0;
    for (size_t i = 0; i < IMAGE_TOKENS; i++)
        rows[PROMPT_ROWS - IMAGE_TOKENS + i].features = features + i * size;
    return status;
}

static inline tare_status read_prompt(rig *r, float *logits) {
    float features[IMAGE_TOKENS * 512] = {0};
    tare_row rows[PROMPT_ROWS];
    write_rows(r, rows, PROMPT_ROWS);
    rows[PROMPT_ROWS - 1].logits = logits;
    bool sees = tare_model_get_info(r->model)->feature_size > 0;
    tare_status status = sees ? encode_into(r, rows, features) : TARE_OK;
    return status == TARE_OK ? tare_step(r->model, rows, PROMPT_ROWS, &r->err) : status;
}

static inline tare_status read_token(rig *r, tare_session *session, float *logits) {
    return tare_step(r->model, &(tare_row){session, 7, .logits = logits}, 1, &r->err);
}

static inline tare_status ask(rig *r, answer *out) {
    tare_status status = tare_session_trim(r->session, 0, &r->err);
    status = status == TARE_OK ? read_prompt(r, out->logits[0]) : status;
    return status == TARE_OK ? read_token(r, r->session, out->logits[1]) : status;
}

static inline answer answer_of(rig *r) {
    answer got;
    assert_ok(r, ask(r, &got));
    return got;
}

static inline answer answer_on_cpu(recipe from) {
    rig cpu;
    from.device = from.vulkan_library = NULL;
    from.allocator = NULL;
    open_rig(&cpu, from);
    answer got = answer_of(&cpu);
    rig_close(&cpu);
    return got;
}

/* Relative to the size of `expected`. Infinite for NaN. */
static inline double error_in(const float *found, const float *expected) {
    double error = 0, size = 0;
    for (size_t i = 0; i < VOCABULARY; i++) {
        error += pow((double)found[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return isnan(error) ? INFINITY : sqrt(error / size);
}

static inline double distance(const answer *found, const answer *expected) {
    return fmax(error_in(found->logits[0], expected->logits[0]),
                error_in(found->logits[1], expected->logits[1]));
}

static inline answer assert_answers_as_the_cpu(rig *r) {
    answer got = answer_of(r), expected = answer_on_cpu(r->recipe);
    if (distance(&got, &expected) > ALLOWED_ERROR)
        fail_msg("%s is %g from the CPU", r->recipe.path, distance(&got, &expected));
    return got;
}

/* ---- Devices ---- */

/* The first GPU is number 1. */
static inline tare_device device_at(rig *r, size_t index) {
    tare_device device = TARE_DEVICE_INIT;
    assert_ok(r, tare_runtime_device(r->runtime, index, &device, &r->err));
    return device;
}

#define assert_mentions(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("'%s' does not mention '%s'", text, part);                                    \
    } while (0)

/* By the ledger and by the stand-in, which then has only the instance, if that. */
static inline bool holds_no_device(const rig *r) {
    return tare_runtime_memory(r->runtime).total.device_bytes == 0 &&
           standin.count("objects") == standin.count("VkInstance");
}

/* ---- Running ---- */

/* Every test ends by showing that nothing is left. */
static inline int free_rig_and_count(void **state) {
    free_rig(state);
    uint64_t objects = standin.count("objects");
    if (objects)
        print_error("%llu of the driver's objects were left\n", (unsigned long long)objects);
    standin.set("reset");
    return objects > 0;
}

#define GPU_TEST(name) cmocka_unit_test_setup_teardown(name, make_rig, free_rig_and_count)

/* The argument, if there is one, is a pattern for the tests to run. */
static inline void begin_tests(int argc, char **argv) {
    alarm(1800); /* a deadlock must fail */
    find_in_standin("standin_set", &standin.set);
    find_in_standin("standin_count", &standin.count);
    find_in_standin("standin_failed", &standin.failed);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
}

#endif
