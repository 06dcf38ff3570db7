/* Chooses a model's device by llama.cpp's rules, as far as one GPU can follow them. */
#ifndef TL_PLACEMENT_H
#define TL_PLACEMENT_H

#include "common.h"

typedef struct tl_placement {
    char device[16]; /* tare's name for it; empty leaves the choice to tare */
    int32_t gpu_layers;
} tl_placement;

bool tl_placement_choose(const char *function, const struct llama_model_params *params,
                         tl_placement *placement);

#endif
