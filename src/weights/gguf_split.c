/* Opens a GGUF model, which may be split into NAME-00001-of-0000N.gguf and the parts after it.
 * Each part is a whole GGUF file, and the first has the metadata. */
#include <inttypes.h>
#include <stdio.h>

#include "weights/reader.h"

#define SUFFIX_FORMAT "-%05d-of-%05d.gguf"
#define SUFFIX_BYTES (sizeof "-00001-of-00002.gguf" - 1)

typedef struct split {
    int64_t number; /* from 0 */
    int64_t count;  /* 0 or 1 in a whole file */
    int64_t tensors;
} split;

static split split_of(const tr_gguf_header *header) {
    split result = {.tensors = -1};
    for (size_t i = 0; i < header->metadata_count; i++) {
        const tr_metadata *entry = &header->metadata[i];
        if (entry->value.kind != TR_JSON_INTEGER)
            continue;
        if (tr_text_is(entry->key, "split.no"))
            result.number = entry->value.integer;
        else if (tr_text_is(entry->key, "split.count"))
            result.count = entry->value.integer;
        else if (tr_text_is(entry->key, "split.tensors.count"))
            result.tensors = entry->value.integer;
    }
    return result;
}

static bool check_first_part(split first, tare_error *err) {
    if (first.count > TR_MAX_FILES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "it has %" PRId64 " parts, past the limit of %d",
                       first.count, TR_MAX_FILES);
    if (first.number < 0 || first.number >= first.count)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "split.no is %" PRId64 ", but split.count is %" PRId64 TR_DOWNLOAD_AGAIN,
                       first.number, first.count);
    return first.number == 0 ||
           TR_FAIL(err, TARE_ERROR_FORMAT,
                   "the file is part %d of a split model; give the first, whose name ends "
                   "in " SUFFIX_FORMAT,
                   (int)first.number + 1, 1, (int)first.count);
}

/* What the paths of all the parts begin with. */
static bool find_stem(const char *first_path, int count, tr_text *stem, tare_error *err) {
    char suffix[48];
    snprintf(suffix, sizeof suffix, SUFFIX_FORMAT, 1, count);
    *stem = tr_text_of(first_path);
    if (!tr_text_ends_with(*stem, tr_text_of(suffix)))
        return TR_FAIL(err, TARE_ERROR_FILE,
                       "the file is the first of %d parts, and the rest are found by its name; "
                       "end that in %s",
                       count, suffix);
    stem->size -= SUFFIX_BYTES;
    return true;
}

static bool read_later_part(tr_weights *weights, int number, int count, tare_error *err) {
    tr_arena scratch = tr_arena_make(weights->arena.account, weights->arena.purpose);
    tr_gguf_header header;
    bool ok = tr_gguf_read(weights, false, &scratch, &header, err);
    split part = ok ? split_of(&header) : (split){0};
    tr_arena_release(&scratch);
    return ok && ((part.number == number && part.count == count) ||
                  TR_FAIL(err, TARE_ERROR_FORMAT,
                          "the file is named as part %d of %d, but its header "
                          "disagrees" TR_DOWNLOAD_AGAIN,
                          number + 1, count));
}

static bool open_later_part(tr_weights *weights, tr_text stem, int number, int count,
                            const tr_weights_options *options, tare_error *err) {
    tr_buffer path = {.arena = &weights->arena};
    if (!tr_buffer_append(&path, stem, err) ||
        !tr_buffer_format(&path, err, SUFFIX_FORMAT, number + 1, count))
        return false;
    if (tr_path_kind_of(path.data) == TR_PATH_MISSING) {
        tr_error_set(err, TARE_ERROR_FILE,
                     "part %d of %d is missing; download it into the same folder", number + 1,
                     count);
        return TR_FAIL_IN(err, "%s", path.data);
    }
    return tr_weights_add_file(weights, path.data, options, err) &&
           (read_later_part(weights, number, count, err) || TR_FAIL_IN(err, "%s", path.data));
}

static bool open_later_parts(tr_weights *weights, split first, const tr_weights_options *options,
                             tare_error *err) {
    tr_text stem;
    if (!find_stem(weights->path, (int)first.count, &stem, err))
        return TR_FAIL_IN(err, "%s", weights->path);
    for (int number = 1; number < first.count; number++) {
        if (!open_later_part(weights, stem, number, (int)first.count, options, err))
            return false;
    }
    if (first.tensors < 0 || (uint64_t)first.tensors == weights->tensor_count)
        return true;
    tr_error_set(err, TARE_ERROR_FORMAT,
                 "its parts hold %zu tensors, not the %" PRId64
                 " that it lists; they may come from different models",
                 weights->tensor_count, first.tensors);
    return TR_FAIL_IN(err, "%s", weights->path);
}

bool tr_gguf_open(tr_weights *weights, const tr_weights_options *options, tare_error *err) {
    tr_gguf_header header;
    weights->container = TR_CONTAINER_GGUF;
    if (!tr_weights_add_file(weights, weights->path, options, err))
        return false;
    if (!tr_gguf_read(weights, options->skip_tensors, &weights->arena, &header, err))
        return TR_FAIL_IN(err, "%s", weights->path);
    weights->metadata = header.metadata;
    weights->metadata_count = header.metadata_count;

    split first = split_of(&header);
    if (first.count > 1 && !check_first_part(first, err))
        return TR_FAIL_IN(err, "%s", weights->path);
    if (first.count > 1 && !options->skip_tensors &&
        !open_later_parts(weights, first, options, err))
        return false;
    return tr_weights_index_tensors(weights, err);
}
