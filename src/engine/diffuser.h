/* A loaded diffuser: the files of its three models, and a vocabulary. All else lasts for a picture.
 */
#ifndef TR_ENGINE_DIFFUSER_H
#define TR_ENGINE_DIFFUSER_H

#include "engine/runtime.h"
#include "text/tokenizer.h"

typedef enum tr_part {
    TR_TRANSFORMER,
    TR_TEXT_ENCODER,
    TR_VAE,
    TR_VOCABULARY,
    TR_PART_COUNT
} tr_part;

struct tare_diffuser {
    tr_object object;
    tare_runtime *runtime;
    tare_diffuser_options options;   /* without its paths */
    tr_weights parts[TR_PART_COUNT]; /* the vocabulary is absent if the text encoder has one */
    const char *paths[TR_PART_COUNT];
    tr_arena vocabulary_arena;
    const tr_tokenizer *tokenizer;
    float shift;
    uint64_t loading_peak_bytes;

    tr_signals signals;
    _Atomic uint64_t ticket; /* of the present picture, or the last */
};

/* Puts the name of a part's argument, and its path, before the error. Returns false. */
bool tr_diffuser_blame(const tare_diffuser *diffuser, tr_part part, tare_error *err);

/* Fails if any of its files has changed. */
bool tr_diffuser_check_files(const tare_diffuser *diffuser, tare_error *err);

#endif
