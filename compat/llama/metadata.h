/* A model's metadata as llama.h gives it: keys and values in text, with no arrays. */
#ifndef TL_METADATA_H
#define TL_METADATA_H

#include "common.h"

typedef struct tl_metadata {
    char *strings; /* key, value, key, ..., each ended by a zero */
    int32_t count;
} tl_metadata;

/* Free `strings` after a failure too. */
bool tl_metadata_read(tl_metadata *metadata, const char *function, tare_runtime *runtime,
                      const char *path, bool vocab_only);

/* Each gives NULL, or `otherwise`, if there is no such entry. The key is given in two parts. */
const char *tl_metadata_key_at(const tl_metadata *metadata, int32_t index);
const char *tl_metadata_value_at(const tl_metadata *metadata, int32_t index);
const char *tl_metadata_find(const tl_metadata *metadata, const char *start, const char *rest);
int32_t tl_metadata_integer(const tl_metadata *metadata, const char *start, const char *rest,
                            int32_t otherwise);

#endif
