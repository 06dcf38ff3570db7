/* Turns the bytes of tokens into the text that a caller sees: whole UTF-8 characters, ending just
 * before the first stop string. */
#ifndef TR_TEXT_STREAM_H
#define TR_TEXT_STREAM_H

#include "base/text.h"

typedef struct tr_stream tr_stream;

/* Borrows the stop strings. `on_text` may be NULL, and never gets an empty text. */
tr_stream *tr_stream_open(tr_arena *arena, const char *const *stops, size_t stop_count,
                          tare_text_fn *on_text, void *user, tare_error *err);

/* Passes on all that can no longer be part of a stop string. Bytes that are not UTF-8 become
 * U+FFFD. Fails with TARE_CANCELLED if `on_text` returns false. */
bool tr_stream_write(tr_stream *stream, tr_text bytes, bool *stopped, tare_error *err);

/* Passes on what was held back, unless a stop string ended the text. */
bool tr_stream_finish(tr_stream *stream, tare_error *err);

#endif
