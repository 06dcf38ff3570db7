/* Rotary position frequencies, with the scalings that stretch a model's context. */
#ifndef TR_MODEL_ROTARY_H
#define TR_MODEL_ROTARY_H

#include "model/settings.h"

typedef struct tr_rotation {
    uint32_t pairs;
    float magnitude; /* scales both cosine and sine */
    float frequencies[TR_MAX_HEAD_SIZE / 2];
} tr_rotation;

/* May raise `context_tokens` to what the scaling reaches. */
tr_rotation tr_rotation_read(const tr_settings *settings, uint32_t head_size,
                             uint32_t *context_tokens);

#endif
