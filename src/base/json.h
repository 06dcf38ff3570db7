/* JSON: a parser to a tree in an arena, and the pieces that a writer needs. */
#ifndef TR_BASE_JSON_H
#define TR_BASE_JSON_H

#include "base/text.h"

#define TR_JSON_MAX_DEPTH 128
#define TR_JSON_MAX_BYTES (256 * TR_MIB)
#define TR_JSON_MAX_VALUES ((size_t)1 << 23)

typedef enum tr_json_kind {
    TR_JSON_NULL,
    TR_JSON_BOOL,
    TR_JSON_INTEGER, /* written with no point or exponent, and within 64 bits */
    TR_JSON_REAL,
    TR_JSON_STRING,
    TR_JSON_ARRAY,
    TR_JSON_OBJECT
} tr_json_kind;

/* 16 bytes, because a tokenizer.json has a million of them. */
typedef struct tr_json {
    tr_json_kind kind;
    uint32_t count; /* bytes of a string, items of an array, members of an object */
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *string; /* valid UTF-8, not terminated */
        struct tr_json *items;
        struct tr_json_member *members; /* in the order written, repeats included */
    };
} tr_json;

typedef struct tr_json_member {
    tr_json key;
    tr_json value;
} tr_json_member;

/* Strings without escapes point into `text`, which must outlive the tree. Takes NaN and Infinity,
 * which Python writes, and reads half a surrogate pair as U+FFFD. An error gives the line and
 * column. */
tr_json *tr_json_parse(tr_arena *arena, tr_text text, tare_error *err);

/* These accept NULL and values of another kind, so that look-ups chain. tr_json_get takes linear
 * time, finds the last member of that name, and gives NULL for one that is absent or null. */
const tr_json *tr_json_get(const tr_json *object, const char *key);
tr_text tr_json_text(const tr_json *value); /* empty unless a string */
bool tr_json_number(const tr_json *value, double *number);

static inline bool tr_json_is(const tr_json *value, tr_json_kind kind) {
    return value && value->kind == kind;
}

static inline bool tr_json_is_true(const tr_json *value) {
    return tr_json_is(value, TR_JSON_BOOL) && value->boolean;
}

/* `text` must be under TR_JSON_MAX_BYTES. */
static inline tr_json tr_json_string(tr_text text) {
    return (tr_json){.kind = TR_JSON_STRING, .count = (uint32_t)text.size, .string = text.data};
}

/* Always write valid JSON: a byte that is not UTF-8 becomes U+FFFD, and NaN or an infinity null. */
bool tr_json_write_string(tr_buffer *out, tr_text text, tare_error *err);
bool tr_json_write_real(tr_buffer *out, double value, tare_error *err);
bool tr_json_write(tr_buffer *out, const tr_json *value, tare_error *err);

#endif
