/* A sampler that stands alone, for callers who drive steps themselves. */
#include "text/sampler.h"

#include "engine/model.h"

#define MAX_VOCABULARY (1 << 24)

struct tare_sampler {
    tr_object object;
    tr_sampler *sampler;
    int32_t vocabulary_size;
};

static const tr_class sampler_class = {"sampler", sizeof(tare_sampler), NULL, NULL};

tare_sampler *tare_sampler_open(tare_runtime *runtime, int32_t vocabulary_size,
                                const tare_sampling *given, tare_error *err) {
    tr_call call;
    tare_sampling settings = TARE_SAMPLING_INIT;
    bool ok = tr_call_begin(&call, runtime) &&
              tr_struct_read(&settings, given, "sampling", &call.err) &&
              TR_REQUIRE(&call, vocabulary_size >= 1 && vocabulary_size <= MAX_VOCABULARY,
                         "vocabulary_size is %d; it must be from 1 to %d", (int)vocabulary_size,
                         MAX_VOCABULARY);
    tare_sampler *handle = ok ? tr_object_open(&call, &sampler_class) : NULL;
    if (handle) {
        handle->object.arena.purpose = TARE_FOR_TEXT;
        handle->vocabulary_size = vocabulary_size;
        handle->sampler =
            tr_sampler_open(&handle->object.arena, vocabulary_size, &settings, &call.err);
    }
    return tr_call_end_opening(&call, handle, handle && handle->sampler, err);
}

void tare_sampler_close(tare_sampler *sampler) {
    tr_object_close((tr_object *)sampler);
}

tare_status tare_sampler_draw(tare_sampler *handle, const float *logits, tare_token *token,
                              tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, handle) && tr_call_claim(&call, &handle->object) &&
              TR_REQUIRE(&call, logits && token, "the logits or the token is NULL") &&
              tr_sampler_draw(handle->sampler, logits, token, &call.err);
    return tr_call_end(&call, ok, err);
}

tare_status tare_sampler_accept(tare_sampler *handle, const tare_token *tokens, size_t count,
                                tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, handle) && tr_call_claim(&call, &handle->object) &&
              TR_REQUIRE(&call, tokens || !count, "the tokens are NULL") &&
              tr_tokens_check(&call, tokens, count, handle->vocabulary_size);
    for (size_t i = 0; ok && i < count; i++)
        tr_sampler_accept(handle->sampler, tokens[i]);
    return tr_call_end(&call, ok, err);
}
