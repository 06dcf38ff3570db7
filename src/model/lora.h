/* Low-rank adapters. Each adds up(down(x)) to a layer's result, so the layer's weights stay as they
 * lie in their file. */
#ifndef TR_MODEL_LORA_H
#define TR_MODEL_LORA_H

#include "program/builder.h"

typedef struct tr_lora {
    tr_weights weights;
    float strength;
    uint32_t files_before; /* its own, among those that a back end is given */
    struct tr_lora_layer *layers;
    size_t layer_count;
    tr_name_index index;
} tr_lora;

typedef struct tr_loras {
    tr_lora *items;
    size_t count;
} tr_loras;

/* Sorts the tensors of its weights, which are open, into layers. Errors name the file. */
bool tr_lora_read(tr_lora *lora, tare_error *err);

/* Fails if a layer of it has been applied to none of the model's. */
bool tr_lora_check_used(const tr_lora *lora, tare_error *err);

/* `name` is in the builder's present layer, and is taken as it is spelled. */
bool tr_loras_adapt(const tr_builder *b, tr_loras loras, const char *name);

/* A layer, which may also go by another name, as part `part` of `parts`. Some trainers write an
 * adapter under both names, and then only the first counts. */
typedef struct tr_lora_target {
    const char *name, *other_name;
    uint32_t part, parts;
} tr_lora_target;

/* Adds to `y`, the layer's result, what the adapters make of `x`. */
tr_value tr_loras_apply(tr_builder *b, tr_loras loras, tr_lora_target target, tr_value x,
                        tr_value y);

#endif
