/* What the tests of llama.h share. */
#ifndef TESTS_COMPAT_FIXTURE_H
#define TESTS_COMPAT_FIXTURE_H

#include <string.h>

#include "llama.h"
#include "support/cmocka_all.h"

#define MODEL TEST_MODELS "/tiny-qwen3.gguf"

/* The warnings and errors since they were last looked at. */
static char complaints[4096];

static inline void keep_complaint(enum ggml_log_level level, const char *text, void *user) {
    size_t size = strlen(user);
    if (level >= GGML_LOG_LEVEL_WARN)
        snprintf((char *)user + size, sizeof complaints - size, "%s", text);
}

static inline int listen_to_log(void **state) {
    (void)state;
    llama_log_set(keep_complaint, complaints);
    return 0;
}

#define assert_logged(part)                                                                        \
    do {                                                                                           \
        if (!strstr(complaints, part))                                                             \
            fail_msg("the log lacks '%s', and has: %s", part, complaints);                         \
        complaints[0] = '\0';                                                                      \
    } while (0)

static inline struct llama_model *load(const char *path) {
    struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
    assert_non_null(model);
    return model;
}

static inline struct llama_context_params with_threads(int32_t threads) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = threads;
    return params;
}

/* Its model goes with it. */
static inline struct llama_context *open_context(struct llama_context_params params) {
    struct llama_model *model = load(MODEL);
    struct llama_context *context = llama_init_from_model(model, params);
    llama_model_free(model);
    assert_non_null(context);
    return context;
}

static inline llama_token token_at(llama_pos position) {
    return 40 + position % 200 * 7 % 200;
}

/* Decodes token_at each position from `from` up to `to`, with logits for the last. */
static inline int32_t feed(struct llama_context *context, llama_seq_id id, llama_pos from,
                           llama_pos to) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos position = from; position < to; position++)
        llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, id, token_at(position)),
                                &position);
    llama_batch_ext_set_output_logits(batch, to - from - 1, true);
    int32_t result = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
    llama_batch_ext_free(batch);
    return result;
}

static inline llama_pos last_of(struct llama_context *context, llama_seq_id id) {
    return llama_memory_seq_pos_max(llama_get_memory(context), id);
}

#endif
