/* Recognises what people often have in place of a model's file, to tell them what to do. */
#include "weights/reader.h"

#define SIGNATURE(bytes)                                                                           \
    { bytes, sizeof(bytes) - 1 }
#define PAGE "a web page, such as an error or a sign-in form; download the file itself"
#define PYTORCH "; tare reads GGUF and safetensors, so convert it or find a copy in one of those"
#define OLD_GGML "in the old GGML format; find a GGUF of the model"
#define PACKED "compressed; unpack it first"

static const struct {
    tr_text start;
    const char *description;
} mistakes[] = {
    {SIGNATURE("version https://git-lfs"),
     "a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {SIGNATURE("<!DOCTYPE"), PAGE},
    {SIGNATURE("<!doctype"), PAGE},
    {SIGNATURE("<html"), PAGE},
    {SIGNATURE("<HTML"), PAGE},
    {SIGNATURE("<?xml"), PAGE},
    {SIGNATURE("PK\3\4"), "a zip archive, such as a PyTorch checkpoint" PYTORCH},
    {SIGNATURE("\x80\2\x8a\n"), "a pickled PyTorch checkpoint" PYTORCH},
    {SIGNATURE("lmgg"), OLD_GGML},
    {SIGNATURE("fmgg"), OLD_GGML},
    {SIGNATURE("tjgg"), OLD_GGML},
    {SIGNATURE("\x1f\x8b\x08"), PACKED},
    {SIGNATURE("\x28\xb5\x2f\xfd"), PACKED},
    {SIGNATURE("\0\0\0\0\0\0\0\0"), "blank, as an unfinished download can be" TR_DOWNLOAD_AGAIN},
};

static tr_text skip_blank_start(tr_text text) {
    size_t at = tr_text_starts_with(text, tr_text_of("\xef\xbb\xbf")) ? 3 : 0;
    while (at < TR_MIN(text.size, TR_KIB) && text.data[at] && strchr(" \t\r\n", text.data[at]))
        at++;
    return (tr_text){text.data + at, text.size - at};
}

bool tr_not_a_known_mistake(tr_text start, tare_error *err) {
    if (!start.size)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "the file is empty" TR_DOWNLOAD_AGAIN);
    start = skip_blank_start(start);
    for (size_t i = 0; i < TR_COUNT(mistakes); i++) {
        if (tr_text_starts_with(start, mistakes[i].start))
            return TR_FAIL(err, TARE_ERROR_FORMAT, "the file is %s", mistakes[i].description);
    }
    return true;
}
