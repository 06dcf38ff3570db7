/* Recognises a model's architecture and builds its program. */
#ifndef TR_MODEL_MODEL_H
#define TR_MODEL_MODEL_H

#include "program/program.h"
#include "weights/weights.h"

#define TR_MAX_CONTEXT_TOKENS (1 << 24)

typedef struct tr_model {
    const char *architecture; /* as GGUF spells it; static */
    uint32_t layers;
    uint32_t trained_context_tokens;
    tr_program program;
} tr_model;

/* The program's tables lie in `arena`. Reads no weights, but for a vector of rotary factors. */
bool tr_model_build(tr_model *model, tr_arena *arena, const tr_weights *weights,
                    tr_cache_types cache_types, tare_error *err);

#endif
