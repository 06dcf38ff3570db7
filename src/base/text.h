/* Byte strings: views that own nothing, and a buffer that grows in an arena. */
#ifndef TR_BASE_TEXT_H
#define TR_BASE_TEXT_H

#include <string.h>

#include "base/arena.h"

/* Not terminated, and free to hold zeros. */
typedef struct tr_text {
    const char *data;
    size_t size;
} tr_text;

/* Arguments for "%.*s", cut to a length that suits a message. */
#define TR_QUOTE(text) (int)TR_MIN((text).size, 200), (text).data

static inline tr_text tr_text_of(const char *string) {
    return (tr_text){string, strlen(string)};
}

static inline bool tr_text_equal(tr_text a, tr_text b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool tr_text_is(tr_text text, const char *string) {
    return tr_text_equal(text, tr_text_of(string));
}

bool tr_text_starts_with(tr_text text, tr_text prefix);
bool tr_text_ends_with(tr_text text, tr_text suffix);
uint64_t tr_text_hash(tr_text text);

/* Returns a terminated copy. */
char *tr_text_copy(tr_arena *arena, tr_text text, tare_error *err);

/* Start one as `{.arena = a}`. After any append, `data` is terminated. */
typedef struct tr_buffer {
    tr_arena *arena;
    char *data;
    size_t size;
    size_t capacity;
} tr_buffer;

/* `text` must not point into the buffer. */
bool tr_buffer_append(tr_buffer *buffer, tr_text text, tare_error *err);
bool tr_buffer_format(tr_buffer *buffer, tare_error *err, const char *format, ...) TR_PRINTF(3, 4);

static inline tr_text tr_buffer_text(const tr_buffer *buffer) {
    return (tr_text){buffer->data ? buffer->data : "", buffer->size};
}

#endif
