#include "weights/name_index.h"

#include "base/error.h"

/* Half the slots are empty, so only names chosen to collide come near this. */
#define MAX_PROBES 256

static const tr_text *item_at(const tr_name_index *index, size_t position) {
    return (const tr_text *)((const uint8_t *)index->items + position * index->item_bytes);
}

/* The slot that holds the name or would take it, or NULL if there is none nearby. */
static uint32_t *slot_for(const tr_name_index *index, tr_text name) {
    uint64_t hash = tr_text_hash(name);
    for (size_t probe = 0; index->slots && probe < MAX_PROBES; probe++) {
        hash += probe;
        uint32_t *slot = &index->slots[hash & (index->slot_count - 1)];
        if (!*slot || tr_text_equal(*item_at(index, *slot - 1), name))
            return slot;
    }
    return NULL;
}

bool tr_name_index_open(tr_name_index *index, tr_arena *arena, const void *items, size_t capacity,
                        size_t item_bytes, tare_error *err) {
    *index = (tr_name_index){.items = items, .item_bytes = item_bytes, .slot_count = 1};
    while (index->slot_count < capacity * 2)
        index->slot_count *= 2;
    index->slots = TR_NEW(arena, uint32_t, index->slot_count, err);
    return index->slots != NULL;
}

bool tr_name_index_add(tr_name_index *index, size_t position, const char *noun, tare_error *err) {
    tr_text name = *item_at(index, position);
    uint32_t *slot = slot_for(index, name);
    if (!slot)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "the name of %s %.*s collides with %d others", noun,
                       TR_QUOTE(name), MAX_PROBES);
    if (*slot)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "%s %.*s appears twice", noun, TR_QUOTE(name));
    *slot = (uint32_t)position + 1;
    return true;
}

const void *tr_name_index_find(const tr_name_index *index, tr_text name) {
    const uint32_t *slot = slot_for(index, name);
    return slot && *slot ? item_at(index, *slot - 1) : NULL;
}
