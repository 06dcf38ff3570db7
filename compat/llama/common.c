#include "common.h"

/* The heap keeps what is freed, so a block of this size comes from the system's pages. */
#ifdef TARE_HEAP_BLOCKS
#define LARGE_BYTES SIZE_MAX
#else
#define LARGE_BYTES ((size_t)64 << 10)
#endif

/* Stands before each block, and keeps it aligned for any type. */
typedef struct header {
    _Alignas(16) size_t total_bytes;
} header;

void *tl_allocate(const char *function, size_t count, size_t item_bytes) {
    header *block = NULL;
    size_t total_bytes = sizeof *block + count * item_bytes;
    if (!item_bytes || count < SIZE_MAX / 2 / item_bytes)
        block = total_bytes < LARGE_BYTES ? calloc(1, total_bytes) : tl_pages_take(total_bytes);
    if (!block) {
        if (function)
            TL_ERROR(function, "out of memory for %.0f bytes", (double)count * (double)item_bytes);
        return NULL;
    }
    block->total_bytes = total_bytes;
    return block + 1;
}

void tl_free(void *memory) {
    if (!memory)
        return;
    header *block = (header *)memory - 1;
    if (block->total_bytes < LARGE_BYTES)
        free(block);
    else
        tl_pages_return(block, block->total_bytes);
}

static bool make_room(tl_text *text, size_t more) {
    if (more < text->capacity - text->size)
        return true;
    char *larger = tl_allocate(text->function, text->size + more + 64, 2);
    if (!larger)
        return false;
    if (text->data)
        memcpy(larger, text->data, text->size);
    tl_free(text->data);
    text->data = larger;
    text->capacity = (text->size + more + 64) * 2;
    return true;
}

bool tl_text_append(void *user, const char *bytes, size_t size) {
    tl_text *text = user;
    text->has_failed = text->has_failed || !make_room(text, size);
    if (text->has_failed)
        return false;
    memcpy(text->data + text->size, bytes, size);
    text->size += size;
    return true;
}

void tl_text_add(tl_text *text, const char *string) {
    tl_text_append(text, string, strlen(string));
}
