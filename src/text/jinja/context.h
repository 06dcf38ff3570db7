/* The state of one rendering: its memory, its budgets and its first error.
 *
 * Errors are sticky. After one, every function here is harmless and returns an empty result, so
 * callers check only before they loop, recurse or write through a pointer. */
#ifndef TR_JINJA_CONTEXT_H
#define TR_JINJA_CONTEXT_H

#include "base/error.h"
#include "base/text.h"

#define JINJA_MAX_SOURCE_BYTES (4 * TR_MIB)
#define JINJA_MAX_TEXT_BYTES (256 * TR_MIB) /* the output, and any one string or list */
#define JINJA_MAX_MEMORY_BYTES (1024 * TR_MIB)
#define JINJA_MAX_STEPS 200000000
#define JINJA_MAX_DEPTH 400
#define JINJA_BYTES_PER_STEP 16 /* of text that is copied or searched in bulk */

/* A known character position in a long string, so that walking along it takes linear time. */
typedef struct bookmark {
    const char *data;
    size_t offset, index;
} bookmark;

typedef struct jinja {
    tr_arena arena; /* nothing is freed until the end, so values share memory freely */
    tr_buffer text; /* the output so far, and above it the strings being built */
    tare_error *err;
    const atomic_bool *cancelled;
    bool failed;
    uint32_t line;
    unsigned depth;
    uint64_t steps;
    bookmark bookmarks[8];
    unsigned oldest_bookmark;
    struct variables *variables;
} jinja;

/* Reports a fault of the template, at the current line. */
void tr_jinja_fail(jinja *j, const char *format, ...) TR_PRINTF(2, 3);

/* Counts work and polls for cancellation. False once anything has failed. */
bool tr_jinja_spend(jinja *j, size_t steps);

static inline bool spend_bytes(jinja *j, size_t bytes) {
    return tr_jinja_spend(j, 1 + bytes / JINJA_BYTES_PER_STEP);
}

/* Every recursion passes through here. Leave only after a true result. */
bool tr_jinja_enter(jinja *j);

static inline void leave(jinja *j) {
    j->depth--;
}

/* As tr_alloc and tr_grow, within the budget. */
void *tr_jinja_alloc(jinja *j, size_t count, size_t size);
void *tr_jinja_grow(jinja *j, void *items, size_t *capacity, size_t needed, size_t size);
#define JINJA_NEW(j, type, count) ((type *)tr_jinja_alloc(j, count, sizeof(type)))

/* To build a string, note `j->text.size`, put the pieces, and take from that mark. */
void tr_jinja_put(jinja *j, tr_text text);
void tr_jinja_put_times(jinja *j, tr_text text, int64_t times);
void tr_jinja_put_character(jinja *j, uint32_t character);
tr_text tr_jinja_take(jinja *j, size_t mark);

static inline void put(jinja *j, const char *string) {
    tr_jinja_put(j, tr_text_of(string));
}

#endif
