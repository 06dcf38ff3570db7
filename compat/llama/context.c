#include "context.h"

#include "state.h"

#define CONTEXT_MULTIPLE 256
#define MAX_TOKENS (1 << 30)

struct llama_context_params llama_context_default_params(void) {
    int32_t threads = tl_default_threads();
    return (struct llama_context_params){.n_ctx = 512,
                                         .n_batch = 2048,
                                         .n_ubatch = TL_STEP_ROWS,
                                         .n_seq_max = 1,
                                         .n_outputs_max_per_seq = 1,
                                         .n_threads = threads,
                                         .n_threads_batch = threads,
                                         .rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
                                         .pooling_type = LLAMA_POOLING_TYPE_UNSPECIFIED,
                                         .attention_type = LLAMA_ATTENTION_TYPE_UNSPECIFIED,
                                         .flash_attn_type = LLAMA_FLASH_ATTN_TYPE_AUTO,
                                         .yarn_ext_factor = -1,
                                         .yarn_attn_factor = -1,
                                         .yarn_beta_fast = -1,
                                         .yarn_beta_slow = -1,
                                         .defrag_thold = -1,
                                         .type_k = GGML_TYPE_F16,
                                         .type_v = GGML_TYPE_F16,
                                         .offload_kqv = true,
                                         .no_perf = true,
                                         .op_offload = true,
                                         .swa_full = true};
}

static bool is_cache_type(enum ggml_type type) {
    return type == GGML_TYPE_F16 || type == GGML_TYPE_Q8_0;
}

static bool check_params(const char *function, const struct llama_context_params *p) {
    const char *rotary = "tare takes rotary settings from the model's file";
    const char *only_logits = "a context gives only logits";
    const char *caches = "a cache is F16 or Q8_0";
    const char *one_model = "tare has no draft heads";
    const struct {
        bool is_asked;
        const char *name, *reason;
    } refusals[] = {
        {p->embeddings, "embeddings", only_logits},
        {p->pooling_type > LLAMA_POOLING_TYPE_NONE, "pooling_type", only_logits},
        {p->attention_type > LLAMA_ATTENTION_TYPE_CAUSAL, "attention_type", "attention is causal"},
        {p->rope_scaling_type != LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED, "rope_scaling_type", rotary},
        {p->rope_freq_base != 0, "rope_freq_base", rotary},
        {p->rope_freq_scale != 0, "rope_freq_scale", rotary},
        {p->yarn_ext_factor >= 0, "yarn_ext_factor", rotary},
        {p->yarn_attn_factor >= 0, "yarn_attn_factor", rotary},
        {p->yarn_beta_fast >= 0, "yarn_beta_fast", rotary},
        {p->yarn_beta_slow >= 0, "yarn_beta_slow", rotary},
        {p->yarn_orig_ctx != 0, "yarn_orig_ctx", rotary},
        {!is_cache_type(p->type_k), "type_k", caches},
        {!is_cache_type(p->type_v), "type_v", caches},
        {p->cb_eval != NULL, "cb_eval", "there is no ggml graph to watch"},
        {p->n_samplers != 0, "n_samplers", "use llama_sampler_sample"},
        {p->ctx_type != LLAMA_CONTEXT_TYPE_DEFAULT, "ctx_type", one_model},
        {p->ctx_other != NULL, "ctx_other", one_model},
        {p->n_seq_max > TL_MAX_SEQUENCES, "n_seq_max", "the most is 256"},
        {p->n_ctx > MAX_TOKENS, "n_ctx", "it is too large"},
        {!p->n_batch && !p->n_ubatch, "n_batch", "it and n_ubatch are both 0"},
    };
    bool ok = true;
    for (size_t i = 0; i < TL_COUNT(refusals); i++)
        ok &= TL_REQUIRE(function, !refusals[i].is_asked, "this %s is not supported: %s",
                         refusals[i].name, refusals[i].reason);
    return ok;
}

static uint32_t round_up(uint32_t tokens) {
    return (TL_MAX(tokens, 1) + CONTEXT_MULTIPLE - 1) / CONTEXT_MULTIPLE * CONTEXT_MULTIPLE;
}

static void resolve_sizes(struct llama_context *context) {
    struct llama_context_params *p = &context->params;
    uint32_t tokens = p->n_ctx ? p->n_ctx : (uint32_t)llama_model_n_ctx_train(context->model);
    p->n_seq_max = TL_MAX(p->n_seq_max, 1);
    p->n_batch = TL_MIN(p->n_batch ? p->n_batch : p->n_ubatch, tokens);
    p->n_ubatch = TL_MIN(TL_MIN(p->n_ubatch ? p->n_ubatch : p->n_batch, p->n_batch), TL_STEP_ROWS);

    uint32_t shares = p->kv_unified ? 1 : p->n_seq_max;
    uint32_t each = round_up(round_up(tokens) / shares);
    p->n_ctx = each * shares;
    context->memory.capacity = (int32_t)each;
    context->memory.count = p->kv_unified ? TL_MAX_SEQUENCES : (int32_t)p->n_seq_max;
    context->memory.is_unified = p->kv_unified;
}

static tl_settings settings_for(const struct llama_context_params *p) {
    int32_t threads = TL_MAX(p->n_threads, p->n_threads_batch);
    return (tl_settings){threads > 0 ? threads : tl_default_threads(),
                         p->type_k == GGML_TYPE_Q8_0 ? TARE_CACHE_Q8_0 : TARE_CACHE_F16,
                         p->type_v == GGML_TYPE_Q8_0 ? TARE_CACHE_Q8_0 : TARE_CACHE_F16};
}

/* Opening the sessions now refuses a context that could not be filled. With kv_unified, how many
 * sequences will be used is not known, so only the first is opened. */
static bool open_sequences(struct llama_context *context, const char *function) {
    llama_memory_t memory = &context->memory;
    memory->model = context->engine->model;
    for (llama_seq_id id = 0; id < (memory->is_unified ? 1 : memory->count); id++)
        if (!tl_sequence_open(memory, function, id))
            return false;
    return true;
}

struct llama_context *llama_init_from_model(struct llama_model *model,
                                            struct llama_context_params params) {
    struct llama_context *context = NULL;
    if (!TL_REQUIRE(__func__, model, "the model is NULL") ||
        !TL_REQUIRE(__func__, model->info->layers, "the model was loaded with vocab_only") ||
        !check_params(__func__, &params) || !(context = tl_allocate(__func__, 1, sizeof *context)))
        return NULL;
    if (!params.offload_kqv && model->engines.plan.gpu_layers)
        TL_WARN(__func__, "offload_kqv: a layer's cache stays on the GPU; lower n_gpu_layers");
    tl_model_hold(model);
    context->model = model;
    context->params = params;
    resolve_sizes(context);
    llama_perf_context_reset(context);
    if (!(context->logit_row_of =
              tl_allocate(__func__, context->params.n_batch, sizeof(int32_t))) ||
        !(context->engine = tl_engine_take(&model->engines, __func__, settings_for(&params))) ||
        !open_sequences(context, __func__)) {
        llama_free(context);
        return NULL;
    }
    return context;
}

void llama_free(struct llama_context *context) {
    if (!context)
        return;
    tl_memory_close(&context->memory);
    tl_engine_return(&context->model->engines, context->engine);
    llama_model_free(context->model);
    tl_free(context->logits);
    tl_free(context->logit_row_of);
    tl_free(context);
}

static bool holds_tokens(struct llama_context *context) {
    for (llama_seq_id id = 0; id < context->memory.count; id++)
        if (llama_memory_seq_pos_max(&context->memory, id) >= 0)
            return true;
    return false;
}

void llama_set_n_threads(struct llama_context *context, int32_t n_threads,
                         int32_t n_threads_batch) {
    if (!context)
        return;
    tl_engines *engines = &context->model->engines;
    context->params.n_threads = n_threads;
    context->params.n_threads_batch = n_threads_batch;
    tl_settings settings = settings_for(&context->params);
    if (settings.threads == llama_n_threads(context) || !tl_engines_use_cpu(engines))
        return;
    if (holds_tokens(context)) {
        TL_WARN(__func__, "n_threads stays %d, not %d: the context holds tokens",
                (int)llama_n_threads(context), (int)settings.threads);
        return;
    }
    tl_engine *engine = tl_engine_take(engines, __func__, settings);
    if (!engine)
        return;
    tl_memory_close(&context->memory); /* its sessions open again as they are needed */
    tl_engine_return(engines, context->engine);
    context->engine = engine;
    context->memory.model = engine->model;
}

void llama_set_abort_callback(struct llama_context *context, ggml_abort_callback callback,
                              void *data) {
    if (!context)
        return;
    context->params.abort_callback = callback;
    context->params.abort_callback_data = data;
}

/* ---- What a context is ---- */

size_t llama_max_parallel_sequences(void) {
    return TL_MAX_SEQUENCES;
}

uint32_t llama_n_ctx(const struct llama_context *context) {
    return context ? context->params.n_ctx : 0;
}

uint32_t llama_n_ctx_seq(const struct llama_context *context) {
    return context ? (uint32_t)context->memory.capacity : 0;
}

uint32_t llama_n_batch(const struct llama_context *context) {
    return context ? context->params.n_batch : 0;
}

uint32_t llama_n_ubatch(const struct llama_context *context) {
    return context ? context->params.n_ubatch : 0;
}

uint32_t llama_n_seq_max(const struct llama_context *context) {
    return context ? context->params.n_seq_max : 0;
}

int32_t llama_n_threads(struct llama_context *context) {
    return context ? context->engine->settings.threads : 0;
}

int32_t llama_n_threads_batch(struct llama_context *context) {
    return llama_n_threads(context);
}

const struct llama_model *llama_get_model(const struct llama_context *context) {
    return context ? context->model : NULL;
}

llama_memory_t llama_get_memory(const struct llama_context *context) {
    return context ? (llama_memory_t)&context->memory : NULL;
}

/* ---- Timings ---- */

struct llama_perf_context_data llama_perf_context(const struct llama_context *context) {
    return context ? context->perf : (struct llama_perf_context_data){0};
}

static void print_rate(const char *function, const char *what, int32_t tokens, double ms) {
    TL_INFORM(function, "%s: %d tokens in %.2f ms, %.2f a second", what, (int)tokens, ms,
              ms > 0 ? 1000 * tokens / ms : 0);
}

void llama_perf_context_print(const struct llama_context *context) {
    struct llama_perf_context_data perf = llama_perf_context(context);
    TL_INFORM(__func__, "load: %.2f ms", perf.t_load_ms);
    print_rate(__func__, "prompt", perf.n_p_eval, perf.t_p_eval_ms);
    print_rate(__func__, "generation", perf.n_eval, perf.t_eval_ms);
}

void llama_perf_context_reset(struct llama_context *context) {
    if (context)
        context->perf = (struct llama_perf_context_data){.t_start_ms = (double)tl_now_ns() / 1e6,
                                                         .t_load_ms = context->model->load_ms};
}
