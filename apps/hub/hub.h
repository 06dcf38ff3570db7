/* Models from the Hugging Face hub, kept in the cache that huggingface_hub uses too.
 * docs/downloads.md describes the variables, the layout and the choice of files. */
#ifndef TARE_APPS_HUB_H
#define TARE_APPS_HUB_H

#include "base/arena.h"

/* Whether a GGUF model comes with its vision projector, where the repository has one. */
typedef enum hub_projector {
    HUB_PROJECTOR_UNWANTED,
    HUB_PROJECTOR_WANTED,
    HUB_PROJECTOR_NEEDED /* worth asking the hub, if the cache cannot tell that there is none */
} hub_projector;

typedef struct hub_request {
    const char *repo; /* owner/name[:quant] */
    const char *file; /* a path within the repository, or NULL to choose by quant */
    bool offline;     /* use the cache alone */
    bool update;      /* ask the hub for its newest files even if some are cached */
    hub_projector projector;
    const atomic_bool *cancelled; /* may be NULL */
} hub_request;

typedef struct hub_paths {
    const char *model;     /* a GGUF file (the first of a split one), or a folder of safetensors */
    const char *projector; /* or NULL */
} hub_paths;

/* Downloads what is missing, with progress on standard error. The paths are allocated in `arena`.
 */
bool hub_resolve(tr_arena *arena, const hub_request *request, hub_paths *paths, tare_error *err);

#endif
