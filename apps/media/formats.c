/* Tells picture formats apart, by their content and by their names. */
#include "media/decoder.h"
#include "media/media.h"

typedef struct signature {
    const char *name;
    tr_text pattern; /* how the file starts; '?' stands for any byte */
    decoder_fn *decode;
    const char *remedy; /* without a decoder */
} signature;

#define PATTERN(literal)                                                                           \
    { literal, sizeof(literal) - 1 }
#define CONVERT "convert it to JPEG, PNG or WebP"
#define USE_VIDEO "give it to --video"

static const signature signatures[] = {
    {"a JPEG", PATTERN("\xff\xd8\xff"), decode_jpeg, NULL},
    {"a PNG", PATTERN("\x89PNG"), decode_png, NULL},
    {"a WebP", PATTERN("RIFF????WEBP"), decode_webp, NULL},
    {"a GIF", PATTERN("GIF8?a"), NULL, CONVERT ", or " USE_VIDEO},
    {"an AVIF picture", PATTERN("????ftypavi"), NULL, CONVERT},
    {"a HEIC picture", PATTERN("????ftyphe"), NULL, CONVERT},
    {"a HEIF picture", PATTERN("????ftypm?f1"), NULL, CONVERT},
    {"a Canon raw photo", PATTERN("????ftypcrx"), NULL, CONVERT},
    {"a TIFF or a raw photo", PATTERN("II*\0"), NULL, CONVERT},
    {"a TIFF or a raw photo", PATTERN("MM\0*"), NULL, CONVERT},
    {"a BMP", PATTERN("BM?????????????\0\0\0"), NULL, CONVERT},
    {"a JPEG XL picture", PATTERN("\xff\x0a"), NULL, CONVERT},
    {"a JPEG XL picture", PATTERN("\0\0\0\x0cJXL "), NULL, CONVERT},
    {"a JPEG 2000 picture", PATTERN("\0\0\0\x0cjP  "), NULL, CONVERT},
    {"a JPEG 2000 picture", PATTERN("\xff\x4f\xff\x51"), NULL, CONVERT},
    {"a Photoshop file", PATTERN("8BPS"), NULL, CONVERT},
    {"an OpenEXR picture", PATTERN("v/1\x01"), NULL, CONVERT},
    {"a QOI picture", PATTERN("qoif"), NULL, CONVERT},
    {"a Netpbm picture", PATTERN("P?\n"), NULL, CONVERT},
    {"an ICO icon", PATTERN("\0\0\1\0?\0"), NULL, CONVERT},
    {"a PDF", PATTERN("%PDF-"), NULL, CONVERT},
    {"an SVG drawing", PATTERN("<svg"), NULL, CONVERT},
    {"an SVG drawing or other XML", PATTERN("<?xml"), NULL, CONVERT},
    {"a web page", PATTERN("<!DOCTYPE "), NULL, "save the picture itself"},
    {"a web page", PATTERN("<!doctype "), NULL, "save the picture itself"},
    {"a web page", PATTERN("<html"), NULL, "save the picture itself"},
    {"a Git LFS pointer", PATTERN("version https://git-lfs"), NULL, "run git lfs pull"},
    {"an MP4 or QuickTime video", PATTERN("????ftyp"), NULL, USE_VIDEO},
    {"a Matroska or WebM video", PATTERN("\x1a\x45\xdf\xa3"), NULL, USE_VIDEO},
    {"an AVI video", PATTERN("RIFF????AVI "), NULL, USE_VIDEO},
};

static bool matches(tr_text start, tr_text pattern) {
    if (start.size < pattern.size)
        return false;
    for (size_t i = 0; i < pattern.size; i++) {
        if (pattern.data[i] != '?' && pattern.data[i] != start.data[i])
            return false;
    }
    return true;
}

decoder_fn *decoder_for(tr_text start, tare_error *err) {
    for (const signature *s = signatures; s < signatures + TR_COUNT(signatures); s++) {
        if (!matches(start, s->pattern))
            continue;
        if (!s->decode)
            tr_error_set(err, TARE_ERROR_UNSUPPORTED,
                         "it is %s, which tare does not read as a picture; %s", s->name, s->remedy);
        return s->decode;
    }
    tr_error_set(err, TARE_ERROR_FORMAT,
                 start.size ? "it is not a JPEG, PNG or WebP picture" : "the file is empty");
    return NULL;
}

static bool equals_in_any_case(const char *text, const char *lower) {
    for (; *lower; text++, lower++) {
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *lower)
            return false;
    }
    return !*text;
}

bool picture_has_extension(const char *name) {
    static const char *const extensions[] = {
        "jpg",  "jpeg", "jpe", "jfif", "mpo",  "png", "apng", "webp", "gif", "avif",
        "heic", "heif", "hif", "tif",  "tiff", "bmp", "jxl",  "jp2",  "j2k", "psd",
        "exr",  "qoi",  "ppm", "pgm",  "pbm",  "pnm", "tga",  "ico",  "svg", "dng",
        "cr2",  "cr3",  "nef", "arw",  "raf",  "orf", "rw2",
    };
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < TR_COUNT(extensions); i++) {
        if (equals_in_any_case(dot + 1, extensions[i]))
            return true;
    }
    return false;
}
