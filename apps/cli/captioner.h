/* Captions an album's waiting pictures, several at a time. Each has a session and a sampler to
 * itself, and one seed serves all, so its caption is what `tare run --image` would answer. */
#ifndef TARE_APPS_CLI_CAPTIONER_H
#define TARE_APPS_CLI_CAPTIONER_H

#include "cli/caption_store.h"

typedef struct captioner {
    /* Set by the caller; the rest starts zeroed. */
    const conversation *pattern; /* for its system message, options and sampling */
    const char *prompt;
    const loaded_model *loaded;
    caption_store *store;
    size_t least_sessions, most_sessions;

    uint64_t image_tokens, generated_tokens;
    double encode_seconds;
} captioner;

/* A picture that fails is skipped. This fails only if none could go on. */
bool captioner_run(captioner *job, tare_error *err);

#endif
