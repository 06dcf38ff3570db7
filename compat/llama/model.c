#include "model.h"

#include "state.h"

struct llama_model_params llama_model_default_params(void) {
    return (struct llama_model_params){.n_gpu_layers = -1,
                                       .split_mode = LLAMA_SPLIT_MODE_LAYER,
                                       .load_mode = LLAMA_LOAD_MODE_AUTO,
                                       .lazy_mode = LLAMA_LAZY_MODE_AUTO,
                                       .use_mmap = true,
                                       .use_extra_bufts = true};
}

static bool check_params(const char *function, const struct llama_model_params *p) {
    if (p->use_mlock || p->load_mode == LLAMA_LOAD_MODE_MLOCK ||
        p->load_mode == LLAMA_LOAD_MODE_MMAP_MLOCK)
        TL_WARN(function, "mlock: tare locks no pages, so the system may take them back");
    return TL_REQUIRE(function, !p->kv_overrides,
                      "kv_overrides is not supported: tare takes its settings from the file") &&
           TL_REQUIRE(function, !p->tensor_buft_overrides,
                      "tensor_buft_overrides is not supported; use n_gpu_layers") &&
           TL_REQUIRE(function, !p->check_tensors, "check_tensors is not supported") &&
           TL_REQUIRE(function, !p->no_alloc, "no_alloc is not supported; see tare_model_plan") &&
           TL_REQUIRE(function, !p->load_mtp, "load_mtp is not supported");
}

static void destroy(struct llama_model *model) {
    tl_engines_close(&model->engines);
    tl_free(model->metadata.strings);
    tl_free(model);
}

static void tell_of_load(const char *function, const struct llama_model *model) {
    const tare_plan *plan = &model->engines.plan;
    if (plan->gpu_layers)
        TL_INFORM(function, "%s: %d of %d layers on %s", model->engines.path, (int)plan->gpu_layers,
                  (int)plan->layers, plan->device);
    else
        TL_INFORM(function, "%s: on the CPU%s%s", model->engines.path, plan->note[0] ? ": " : "",
                  plan->note);
}

struct llama_model *llama_model_load_from_file(const char *path, struct llama_model_params params) {
    int64_t start_ns = tl_now_ns();
    struct llama_model *model = NULL;
    if (!TL_REQUIRE(__func__, path, "the path is NULL") || !check_params(__func__, &params) ||
        !(model = tl_allocate(__func__, 1, sizeof *model)))
        return NULL;
    const tl_engine *first = &model->engines.first;
    bool ok =
        tl_engines_open(&model->engines, __func__, path, &params) &&
        tl_metadata_read(&model->metadata, __func__, first->runtime, path, params.vocab_only) &&
        tl_vocab_read(&model->vocab, __func__, first->model, &model->metadata);
    model->info = tare_model_get_info(first->model);
    model->load_ms = (double)(tl_now_ns() - start_ns) / 1e6;

    tl_state *state = tl_state_lock();
    if (ok) {
        model->holders = 1;
        model->next = state->models;
        state->models = model;
    }
    tl_state_settle(state);
    tl_state_unlock(state);
    if (!ok) {
        destroy(model);
        return NULL;
    }
    tell_of_load(__func__, model);
    return model;
}

void tl_model_hold(struct llama_model *model) {
    tl_state *state = tl_state_lock();
    model->holders++;
    tl_state_unlock(state);
}

void llama_model_free(struct llama_model *model) {
    if (!model)
        return;
    tl_state *state = tl_state_lock();
    bool is_last = --model->holders == 0;
    if (is_last) {
        struct llama_model **link = &state->models;
        while (*link != model)
            link = &(*link)->next;
        *link = model->next;
        tl_state_settle(state);
    }
    tl_state_unlock(state);
    if (is_last)
        destroy(model);
}

bool tl_model_end_text(const char *chat_template, char *text, size_t capacity) {
    size_t size = 0;
    tl_state *state = tl_state_lock();
    const struct llama_model *model = state->models;
    while (model &&
           !(model->info->chat_template && strcmp(model->info->chat_template, chat_template) == 0))
        model = model->next;
    bool ok = model && tare_detokenize(model->vocab.model, &model->vocab.end, 1, true, text,
                                       capacity - 1, &size, NULL) == TARE_OK;
    tl_state_unlock(state);
    text[ok ? size : 0] = '\0';
    return ok;
}

/* ---- What a model is ---- */

const struct llama_vocab *llama_model_get_vocab(const struct llama_model *model) {
    return model ? &model->vocab : NULL;
}

int32_t llama_model_n_ctx_train(const struct llama_model *model) {
    return model ? model->info->trained_context_tokens : 0;
}

int32_t llama_model_n_embd(const struct llama_model *model) {
    return model ? model->info->embedding_size : 0;
}

int32_t llama_model_n_layer(const struct llama_model *model) {
    return model ? model->info->layers : 0;
}

/* By its key in a GGUF file, or else in a folder's config.json. */
static int32_t read_setting(const struct llama_model *model, const char *key,
                            const char *config_key, int32_t otherwise) {
    if (!model)
        return 0;
    return tl_metadata_integer(&model->metadata, model->info->architecture, key,
                               tl_metadata_integer(&model->metadata, "", config_key, otherwise));
}

int32_t llama_model_n_head(const struct llama_model *model) {
    return read_setting(model, ".attention.head_count", "num_attention_heads", 0);
}

int32_t llama_model_n_head_kv(const struct llama_model *model) {
    return read_setting(model, ".attention.head_count_kv", "num_key_value_heads",
                        llama_model_n_head(model));
}

uint64_t llama_model_n_params(const struct llama_model *model) {
    return model ? model->info->parameters : 0;
}

uint64_t llama_model_size(const struct llama_model *model) {
    return model ? model->info->weight_bytes : 0;
}

bool llama_model_has_decoder(const struct llama_model *model) {
    return model != NULL;
}

bool llama_model_has_encoder(const struct llama_model *model) {
    (void)model;
    return false;
}

bool llama_model_is_diffusion(const struct llama_model *model) {
    (void)model;
    return false;
}

bool llama_model_is_hybrid(const struct llama_model *model) {
    return model && model->info->is_recurrent;
}

int32_t llama_model_n_swa(const struct llama_model *model) {
    return model ? model->info->window_tokens : 0;
}

bool llama_model_is_recurrent(const struct llama_model *model) {
    (void)model;
    return false;
}

llama_token llama_model_decoder_start_token(const struct llama_model *model) {
    (void)model;
    return LLAMA_TOKEN_NULL;
}

const char *llama_model_chat_template(const struct llama_model *model, const char *name) {
    if (!model)
        return NULL;
    return name ? tl_metadata_find(&model->metadata, "tokenizer.chat_template.", name)
                : model->info->chat_template;
}

/* ---- Metadata ---- */

static int32_t write_text(const char *text, char *buffer, size_t size) {
    int written = snprintf(buffer, buffer ? size : 0, "%s", text ? text : "");
    return text ? written : -1;
}

int32_t llama_model_meta_count(const struct llama_model *model) {
    return model ? model->metadata.count : 0;
}

int32_t llama_model_meta_val_str(const struct llama_model *model, const char *key, char *buffer,
                                 size_t size) {
    return write_text(model && key ? tl_metadata_find(&model->metadata, "", key) : NULL, buffer,
                      size);
}

int32_t llama_model_meta_key_by_index(const struct llama_model *model, int32_t index, char *buffer,
                                      size_t size) {
    return write_text(model ? tl_metadata_key_at(&model->metadata, index) : NULL, buffer, size);
}

int32_t llama_model_meta_val_str_by_index(const struct llama_model *model, int32_t index,
                                          char *buffer, size_t size) {
    return write_text(model ? tl_metadata_value_at(&model->metadata, index) : NULL, buffer, size);
}

int32_t llama_model_desc(const struct llama_model *model, char *buffer, size_t size) {
    if (!model || !model->info->parameters)
        return write_text(model ? "vocabulary only" : NULL, buffer, size);
    double count = (double)model->info->parameters;
    bool is_large = count >= 1e9;
    return snprintf(buffer, buffer ? size : 0, "%s %.3g%s %.2f BPW", model->info->architecture,
                    count / (is_large ? 1e9 : 1e6), is_large ? "B" : "M",
                    8 * (double)model->info->weight_bytes / count);
}
