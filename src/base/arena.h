/* Arenas: many allocations with one lifetime, packed into pages that the ledger counts.
 * One thread uses an arena at a time. */
#ifndef TR_BASE_ARENA_H
#define TR_BASE_ARENA_H

#include "base/ledger.h"

typedef struct tr_arena {
    tr_account *account;
    tare_purpose purpose;
    struct tr_arena_block *blocks;
    uint8_t *next; /* free space in the newest packed block */
    size_t left;
    size_t held_bytes; /* all that it has taken from the ledger */
} tr_arena;

/* Takes no memory until the first allocation. */
static inline tr_arena tr_arena_make(tr_account *account, tare_purpose purpose) {
    return (tr_arena){.account = account, .purpose = purpose};
}

/* Returns count * size zeroed bytes, aligned to 16. A count of zero still gives a pointer. */
void *tr_alloc(tr_arena *arena, size_t count, size_t size, tare_error *err);
#define TR_NEW(arena, type, count, err) ((type *)tr_alloc(arena, count, sizeof(type), err))

/* Returns `items`, or a larger copy, with room for `needed` of them, and updates `capacity`.
 * Starts from NULL and 0. It grows geometrically, and a large old array goes back to the system,
 * so pointers into it die. On failure returns NULL and leaves the array as it was. */
void *tr_grow(tr_arena *arena, void *items, size_t *capacity, size_t needed, size_t size,
              tare_error *err);

/* Frees everything; the arena can be used again. The struct may lie in its own memory. */
void tr_arena_release(tr_arena *arena);

#endif
