/* Models from the Hugging Face hub, kept in the cache that huggingface_hub uses too.
 * docs/downloads.md describes the variables, the layout and the choice of files. */
#ifndef TARE_APPS_HUB_H
#define TARE_APPS_HUB_H

#include "base/arena.h"

typedef struct hub_request {
    const char *repo;             /* owner/name[:quant] */
    const char *file;             /* a path within the repository, or NULL to choose by quant */
    bool offline;                 /* use the cache alone */
    bool update;                  /* ask the hub for its newest files even if some are cached */
    const atomic_bool *cancelled; /* may be NULL */
} hub_request;

/* Downloads what is missing, with progress on standard error. `*path`, allocated in `arena`, is
 * then the model: a GGUF file (the first of a split one), or a folder of safetensors. */
bool hub_resolve(tr_arena *arena, const hub_request *request, const char **path, tare_error *err);

#endif
