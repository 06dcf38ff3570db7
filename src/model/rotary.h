/* Rotary position frequencies, with the scalings that stretch a model's context. */
#ifndef TR_MODEL_ROTARY_H
#define TR_MODEL_ROTARY_H

#include "model/settings.h"

/* May raise `context_tokens` to what the scaling reaches. */
tr_rotation tr_rotation_read(const tr_settings *settings, uint32_t head_size, double usual_base,
                             uint32_t *context_tokens);

/* Interleaved M-RoPE: the pairs take turns to follow time, an image's rows and its columns. */
void tr_rotation_interleave(tr_rotation *rotation, const tr_settings *settings);

#endif
