#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"

bool tr_text_starts_with(tr_text text, tr_text prefix) {
    return text.size >= prefix.size && tr_text_equal((tr_text){text.data, prefix.size}, prefix);
}

bool tr_text_ends_with(tr_text text, tr_text suffix) {
    return text.size >= suffix.size &&
           tr_text_equal((tr_text){text.data + text.size - suffix.size, suffix.size}, suffix);
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ (hash >> 32);
}

uint64_t tr_text_hash(tr_text text) {
    uint64_t hash = mix(0, text.size), word = 0;
    size_t at = 0;
    for (; at + sizeof word <= text.size; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; at < text.size; at++)
        word = word << 8 | (uint8_t)text.data[at];
    return mix(mix(hash, word), 0);
}

char *tr_text_copy(tr_arena *arena, tr_text text, tare_error *err) {
    char *copy = TR_NEW(arena, char, text.size + 1, err);
    if (copy && text.size)
        memcpy(copy, text.data, text.size);
    return copy;
}

/* Adds `size` bytes for the caller to fill. */
static char *extend(tr_buffer *buffer, size_t size, tare_error *err) {
    char *data =
        tr_grow(buffer->arena, buffer->data, &buffer->capacity, buffer->size + size + 1, 1, err);
    if (!data)
        return NULL;
    buffer->data = data;
    buffer->size += size;
    data[buffer->size] = '\0';
    return data + buffer->size - size;
}

bool tr_buffer_append(tr_buffer *buffer, tr_text text, tare_error *err) {
    char *end = extend(buffer, text.size, err);
    if (end && text.size)
        memcpy(end, text.data, text.size);
    return end != NULL;
}

bool tr_buffer_format(tr_buffer *buffer, tare_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (size < 0)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "a text is too long to format");
    char *end = extend(buffer, (size_t)size, err);
    if (!end)
        return false;
    va_start(arguments, format);
    vsnprintf(end, (size_t)size + 1, format, arguments);
    va_end(arguments);
    return true;
}
