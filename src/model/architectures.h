/* What each architecture provides. model.c lists them. */
#ifndef TR_MODEL_ARCHITECTURES_H
#define TR_MODEL_ARCHITECTURES_H

#include "model/decoder.h"

/* Describes the forward pass, and returns the logits. */
typedef tr_value tr_forward_fn(tr_builder *b, const tr_decoder *d);

tr_forward_fn tr_forward_llama, tr_forward_qwen2, tr_forward_qwen3, tr_forward_qwen3moe;

#endif
