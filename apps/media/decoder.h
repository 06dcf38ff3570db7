/* The decoders, and the table that says which a file needs. */
#ifndef TARE_APPS_MEDIA_DECODER_H
#define TARE_APPS_MEDIA_DECODER_H

#include "base/error.h"
#include "media/metadata.h"

typedef struct decoding {
    tr_text file;
    tr_arena *arena;  /* for the pixels; NULL to stop once the canvas is measured */
    tr_arena scratch; /* released by the caller */
    const atomic_bool *cancelled;
    canvas canvas;
    tare_error *err;
} decoding;

typedef bool decoder_fn(decoding *d);
decoder_fn decode_jpeg, decode_png, decode_webp;

#define DECODER_SIGNATURE_BYTES 32

/* Goes by the file's first DECODER_SIGNATURE_BYTES. The error names any other format it knows. */
decoder_fn *decoder_for(tr_text start, tare_error *err);

static inline bool fail_as_truncated(const char *format, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_FORMAT, "the %s is truncated; copy or download it again",
                   format);
}

#endif
