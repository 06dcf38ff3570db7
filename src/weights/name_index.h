/* A hash table over an array whose items each begin with a tr_text, their name. */
#ifndef TR_WEIGHTS_NAME_INDEX_H
#define TR_WEIGHTS_NAME_INDEX_H

#include "base/text.h"

typedef struct tr_name_index {
    const void *items;
    size_t item_bytes;
    uint32_t *slots; /* an item's position plus one, or 0 */
    size_t slot_count;
} tr_name_index;

/* Starts empty, with room for `capacity` of the items, which must not move. */
bool tr_name_index_open(tr_name_index *index, tr_arena *arena, const void *items, size_t capacity,
                        size_t item_bytes, tare_error *err);

/* Fails if the name is taken, with a message that calls the item a `noun`. */
bool tr_name_index_add(tr_name_index *index, size_t position, const char *noun, tare_error *err);

/* Gives the item, or NULL. Accepts a zeroed index. */
const void *tr_name_index_find(const tr_name_index *index, tr_text name);

#endif
