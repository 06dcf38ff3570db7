/* The driver's runtime: llama.cpp, or with IK defined, ik_llama.cpp. compare.py compiles this
 * against the peer that it is given. Settings that it does not name keep the peer's defaults. */
#include <string.h>

#include "driver.h"
#include "llama.h"

static struct llama_model *model;
static struct llama_context *context;
static llama_batch batch;

bool driver_open(const driver_settings *settings) {
    bool repack = strstr(settings->variant, "repack"), flash = strstr(settings->variant, "flash");
    llama_backend_init();
    struct llama_model_params model_params = llama_model_default_params();
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t)settings->context;
    params.n_threads = params.n_threads_batch = settings->threads;
#ifdef IK
    model_params.repack_tensors = repack;
    params.flash_attn = flash;
#else
    model_params.use_extra_bufts = repack;
    params.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
#endif
    model = llama_model_load_from_file(settings->path, model_params);
    context = model ? llama_init_from_model(model, params) : NULL;
    batch = llama_batch_init(DRIVER_BATCH, 0, 1);
    return context != NULL;
}

void driver_close(void) {
    llama_batch_free(batch);
    llama_free(context);
#ifdef IK
    llama_free_model(model);
#else
    llama_model_free(model);
#endif
    llama_backend_free();
}

int driver_vocabulary_size(void) {
    return llama_vocab_n_tokens(llama_model_get_vocab(model));
}

const float *driver_step(const int32_t *tokens, int count, int position) {
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = tokens[i];
        batch.pos[i] = position + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = i == count - 1;
    }
    return llama_decode(context, batch) == 0 ? llama_get_logits_ith(context, count - 1) : NULL;
}

void driver_trim(int length) {
#ifdef IK
    llama_kv_cache_seq_rm(context, 0, length, -1);
#else
    llama_memory_seq_rm(llama_get_memory(context), 0, length, -1);
#endif
}
