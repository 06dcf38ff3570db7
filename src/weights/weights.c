/* Opens and closes a model's files, and looks things up in them. */
#include "weights/weights.h"

#include <math.h>
#include <stdio.h>

#include "weights/bytes.h"
#include "weights/reader.h"

static bool stands_for_folder(const char *path) {
    tr_path_kind kind = tr_path_kind_of(path);
    tr_text name = tr_text_of(path);
    return kind == TR_PATH_FOLDER ||
           (kind == TR_PATH_FILE && (tr_text_ends_with(name, tr_text_of(".safetensors")) ||
                                     tr_text_ends_with(name, tr_text_of(".sft"))));
}

bool tr_weights_open(tr_weights *weights, tr_account *account, const char *path,
                     const tr_weights_options *options, tare_error *err) {
    *weights = (tr_weights){.arena = tr_arena_make(account, TARE_FOR_STRUCTURE)};
    weights->path = tr_text_copy(&weights->arena, tr_text_of(path), err);
    if (!weights->path)
        return false;
    return stands_for_folder(path) ? tr_folder_open(weights, options, err)
                                   : tr_gguf_open(weights, options, err);
}

void tr_weights_close(tr_weights *weights) {
    for (size_t i = 0; i < weights->file_count; i++)
        tr_file_close(&weights->files[i]);
    tr_arena_release(&weights->arena);
    *weights = (tr_weights){0};
}

bool tr_weights_check(const tr_weights *weights, tare_error *err) {
    for (size_t i = 0; i < weights->file_count; i++) {
        if (!tr_file_check(&weights->files[i], err))
            return false;
    }
    return true;
}

const tr_tensor *tr_weights_tensor(const tr_weights *weights, tr_text name) {
    return tr_name_index_find(&weights->tensor_index, name);
}

const char *tr_weights_root(const tr_weights *weights, const char *const *roots, const char *name) {
    for (; *roots; roots++) {
        char full[128];
        snprintf(full, sizeof full, "%s%s", *roots, name);
        if (tr_weights_tensor(weights, tr_text_of(full)))
            break;
    }
    return *roots;
}

bool tr_weights_scalar(const tr_weights *weights, const tr_tensor *tensor, float *value,
                       tare_error *err) {
    const tr_type_info *type = tr_type_info_of(tensor->type);
    const uint8_t *data = weights->files[tensor->file].data + tensor->offset;
    bool is_one = type->block_weights == 1 && tensor->bytes == type->block_bytes;
    *value = NAN;
    if (is_one && type->decode)
        type->decode(data, value, 1);
    else if (is_one && strcmp(type->name, "I64") == 0)
        *value = (float)(int64_t)tr_u64_at(data);
    return isfinite(*value) ||
           TR_FAIL(err, TARE_ERROR_UNSUPPORTED, "the tensor %.*s is not one finite number",
                   TR_QUOTE(tensor->name));
}

static const tr_metadata *find_metadata(const tr_weights *weights, const char *key) {
    tr_text wanted = tr_text_of(key);
    for (size_t i = 0; i < weights->metadata_count; i++) {
        if (tr_text_equal(weights->metadata[i].key, wanted))
            return &weights->metadata[i];
    }
    return NULL;
}

const tr_json *tr_weights_value(const tr_weights *weights, const char *key) {
    const tr_metadata *entry = find_metadata(weights, key);
    return entry ? &entry->value : NULL;
}

const tr_gguf_array *tr_weights_array(const tr_weights *weights, const char *key) {
    const tr_metadata *entry = find_metadata(weights, key);
    return entry && entry->value.kind == TR_JSON_ARRAY ? &entry->array : NULL;
}
