/* Which way up a picture is, by the metadata that its file carries. */
#ifndef TARE_APPS_MEDIA_METADATA_H
#define TARE_APPS_MEDIA_METADATA_H

#include "base/text.h"
#include "media/canvas.h"

/* How a JPEG's EXIF begins, and by mistake that of some other files. */
#define EXIF_LABEL ((tr_text){"Exif\0", 6})

typedef struct metadata {
    tr_text exif, xmp; /* empty if absent */
} metadata;

/* EXIF comes before XMP. What is absent or damaged leaves the picture as stored. */
orientation metadata_orientation(metadata m);

/* Reads an unsigned integer of up to four bytes. */
static inline uint32_t read_integer(const char *bytes, size_t size, bool is_big_endian) {
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | (uint8_t)bytes[is_big_endian ? i : size - 1 - i];
    return value;
}

#endif
