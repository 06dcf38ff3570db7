/* A loaded model: its files, its vocabulary, and its program on a device. */
#ifndef TR_ENGINE_MODEL_H
#define TR_ENGINE_MODEL_H

#include "engine/runtime.h"
#include "model/model.h"
#include "text/tokenizer.h"

/* What a model's files advise. */
typedef struct tr_advice {
    const char *name;
    const char *chat_template, *tool_template; /* either may be NULL */
    tare_sampling sampling;                    /* with a negative number where they say nothing */
} tr_advice;

struct tare_model {
    tr_object object;
    tare_runtime *runtime;
    tare_model_options options; /* with every default filled in */
    tare_model_info info;
    tr_weights weights;
    tr_weights projector; /* with no path unless it is a file of its own */
    tr_arena vocabulary_arena;
    const tr_tokenizer *tokenizer;
    tr_advice advice;
    tr_model graph;
    uint64_t promised_bytes;

    tr_device_slot *slot;
    tr_device *device; /* NULL for a vocabulary alone */
    tr_handle loaded;
    tr_signals signals;
    uint64_t tickets; /* how many steps have queued; under the tree's lock */

    tr_account encoder_account;
    tare_bytes encoder_cost;       /* as planned */
    const tr_call *encoder_holder; /* under the tree's lock */
    uint64_t fingerprint_key[2];
};

static inline const tr_weights *tr_model_encoder_weights(const tare_model *model) {
    return model->projector.path ? &model->projector : &model->weights;
}

/* Fails if any of its files has changed. */
bool tr_model_check_files(const tare_model *model, tare_error *err);

/* Begins a call that will read the model's files. */
bool tr_model_call_begin(tr_call *call, tare_model *model);

/* advice.c */
bool tr_advice_read(tr_advice *advice, tr_arena *arena, const tr_weights *weights, tare_error *err);

/* tokens.c. One checks a caller's tokens, and the other the tokenizer's: some published ones have
 * more tokens than their weights have rows, which matters only if a text uses them. */
bool tr_tokens_check(tr_call *call, const tare_token *tokens, size_t count,
                     int32_t vocabulary_size);
bool tr_tokens_have_rows(tr_call *call, const tare_model *model, const tr_tokens *tokens);

/* plan.c */
tare_plan tr_plan_model(const tare_model *model, bool copy_weights);
tare_memory tr_plan_session(const tare_model *model, int32_t context_tokens);
bool tr_plan_refuse(const char *what, const tare_memory *needed, uint64_t available,
                    int32_t context_tokens, tare_error *err);

#endif
