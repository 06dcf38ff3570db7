#include "base/arena.h"

#include <string.h>

#define BLOCK_BYTES (64 * TR_KIB)
#define LARGE_BYTES (16 * TR_KIB) /* from here on, an allocation gets a block of its own */
#define HEADER_BYTES 64
#define ALIGNMENT 16

typedef struct tr_arena_block {
    tr_region region;
    struct tr_arena_block *newer, *older;
} tr_arena_block;

_Static_assert(sizeof(tr_arena_block) <= HEADER_BYTES, "the header must fit before the data");

static bool stands_alone(const tr_arena *arena, size_t bytes) {
    return bytes >= LARGE_BYTES || arena->account->allocator.page_bytes == 1;
}

static uint8_t *add_block(tr_arena *arena, size_t bytes, tare_error *err) {
    tr_region region;
    size_t total = bytes > SIZE_MAX - HEADER_BYTES ? SIZE_MAX : HEADER_BYTES + bytes;
    if (!tr_region_open(&region, arena->account, arena->purpose, total, total, err))
        return NULL;
    tr_arena_block *block = (tr_arena_block *)region.start;
    *block = (tr_arena_block){.region = region, .older = arena->blocks};
    if (arena->blocks)
        arena->blocks->newer = block;
    arena->blocks = block;
    arena->held_bytes += region.committed;
    return region.start + HEADER_BYTES;
}

static void remove_block(tr_arena *arena, uint8_t *data) {
    tr_arena_block *block = (tr_arena_block *)(data - HEADER_BYTES);
    if (block->older)
        block->older->newer = block->newer;
    *(block->newer ? &block->newer->older : &arena->blocks) = block->older;
    arena->held_bytes -= block->region.committed;
    tr_region_close(&block->region);
}

void *tr_alloc(tr_arena *arena, size_t count, size_t size, tare_error *err) {
    size_t bytes = tr_multiply(count, size);
    if (stands_alone(arena, bytes))
        return add_block(arena, bytes, err);
    bytes = tr_round_up(TR_MAX(bytes, 1), ALIGNMENT);
    if (bytes > arena->left) {
        uint8_t *space = add_block(arena, BLOCK_BYTES - HEADER_BYTES, err);
        if (!space)
            return NULL;
        arena->next = space;
        arena->left = BLOCK_BYTES - HEADER_BYTES;
    }
    void *result = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return result;
}

void *tr_grow(tr_arena *arena, void *items, size_t *capacity, size_t needed, size_t size,
              tare_error *err) {
    if (items && needed <= *capacity)
        return items;
    size_t larger = TR_MAX(TR_MAX(needed, 8), *capacity * 2);
    void *moved = tr_alloc(arena, larger, size, err);
    if (!moved)
        return NULL;
    if (items) {
        memcpy(moved, items, *capacity * size);
        if (stands_alone(arena, *capacity * size))
            remove_block(arena, items);
    }
    *capacity = larger;
    return moved;
}

void tr_arena_release(tr_arena *arena) {
    tr_arena_block *block = arena->blocks;
    *arena = tr_arena_make(arena->account, arena->purpose);
    while (block) {
        tr_arena_block *older = block->older;
        tr_region_close(&block->region);
        block = older;
    }
}
