#include "media/metadata.h"

/* EXIF is laid out as TIFF: a header, which points to a count and that many entries. */
enum { HEADER_BYTES = 8, COUNT_BYTES = 2, ENTRY_BYTES = 12 };
enum { ORIENTATION_TAG = 0x0112, TYPE_SHORT = 3, TYPE_LONG = 4 };

static bool find_in_exif(tr_text tiff, uint32_t *code) {
    if (tr_text_starts_with(tiff, EXIF_LABEL))
        tiff = (tr_text){tiff.data + EXIF_LABEL.size, tiff.size - EXIF_LABEL.size};
    bool big = tr_text_starts_with(tiff, (tr_text){"MM\0*", 4});
    if (tiff.size < HEADER_BYTES || !(big || tr_text_starts_with(tiff, (tr_text){"II*\0", 4})))
        return false;
    size_t at = read_integer(tiff.data + 4, 4, big);
    if (at > tiff.size - COUNT_BYTES)
        return false;
    size_t stated = read_integer(tiff.data + at, COUNT_BYTES, big);
    size_t count = TR_MIN(stated, (tiff.size - at - COUNT_BYTES) / ENTRY_BYTES);
    for (size_t i = 0; i < count; i++) {
        const char *entry = tiff.data + at + COUNT_BYTES + i * ENTRY_BYTES;
        uint32_t tag = read_integer(entry, 2, big), type = read_integer(entry + 2, 2, big);
        uint32_t values = read_integer(entry + 4, 4, big);
        if (tag == ORIENTATION_TAG && values == 1 && (type == TYPE_SHORT || type == TYPE_LONG)) {
            *code = read_integer(entry + 8, type == TYPE_SHORT ? 2 : 4, big);
            return true;
        }
    }
    return false;
}

static bool find_in_xmp(tr_text xmp, uint32_t *code) {
    const tr_text forms[] = {tr_text_of("tiff:Orientation=\""), tr_text_of("tiff:Orientation>")};
    for (; xmp.size; xmp.data++, xmp.size--) {
        for (size_t i = 0; xmp.data[0] == 't' && i < TR_COUNT(forms); i++) {
            if (xmp.size > forms[i].size && tr_text_starts_with(xmp, forms[i])) {
                *code = (uint32_t)(xmp.data[forms[i].size] - '0');
                return true;
            }
        }
    }
    return false;
}

orientation metadata_orientation(metadata m) {
    static const orientation by_code[] = {
        [2] = {.mirrors = true},
        [3] = {.mirrors = true, .flips = true},
        [4] = {.flips = true},
        [5] = {.transposes = true},
        [6] = {.transposes = true, .mirrors = true},
        [7] = {.transposes = true, .mirrors = true, .flips = true},
        [8] = {.transposes = true, .flips = true},
    };
    uint32_t code;
    bool found = find_in_exif(m.exif, &code) || find_in_xmp(m.xmp, &code);
    return by_code[found && code < TR_COUNT(by_code) ? code : 1];
}
