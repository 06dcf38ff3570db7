/* Unicode's normalisation form C, a character at a time. utf8proc has the tables, but its own
 * normaliser calls malloc, and takes quadratic time on a long run of combining marks. */
#ifndef TR_TEXT_TOKENIZER_NFC_H
#define TR_TEXT_TOKENIZER_NFC_H

#include "base/text.h"

/* Holds the last starter and its marks, which the next character may still change. Start one as
 * `{.arena = a}`. */
typedef struct tr_nfc {
    tr_arena *arena;
    uint32_t *held; /* the combining class, then 24 bits of character */
    size_t count;
    size_t capacity;
} tr_nfc;

/* Each appends to `out` what has become final. */
bool tr_nfc_write(tr_nfc *nfc, uint32_t character, tr_buffer *out, tare_error *err);
bool tr_nfc_flush(tr_nfc *nfc, tr_buffer *out, tare_error *err);

#endif
