/* UTF-8, and text files as people save them. */
#ifndef TR_BASE_UNICODE_H
#define TR_BASE_UNICODE_H

#include "base/text.h"

#define TR_REPLACEMENT_CHARACTER 0xfffd

/* Returns the length of the first character, or 0 if it is invalid or cut short. */
size_t tr_utf8_decode(const char *data, size_t size, uint32_t *character);
size_t tr_utf8_encode(uint32_t character, char out[4]);

/* The length of the longest valid prefix. */
size_t tr_utf8_valid_size(tr_text text);

/* Fails with a message that names `what` and the first bad byte. */
bool tr_utf8_check(tr_text text, const char *what, tare_error *err);

/* Reads a file's bytes as UTF-8, UTF-16 or UTF-32, and gives UTF-8 with no byte-order mark and
 * with "\n" for each line end. The result lies in `bytes` where nothing had to change. */
bool tr_text_decode(tr_arena *arena, tr_text bytes, tr_text *text, tare_error *err);

#endif
