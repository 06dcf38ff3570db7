/* Describes a model's files as JSON. */
#include <inttypes.h>

#include "weights/weights.h"

#define LONG_ARRAY_ITEMS 64 /* enough for a value per layer */
#define FIRST_ITEMS 8

static bool put(tr_buffer *out, const char *string, tare_error *err) {
    return tr_buffer_append(out, tr_text_of(string), err);
}

static bool separate(tr_buffer *out, size_t position, tare_error *err) {
    return position == 0 || put(out, ",", err);
}

static bool write_items(tr_buffer *out, tr_gguf_array array, size_t count, tare_error *err) {
    bool ok = put(out, "[", err);
    for (size_t i = 0; ok && i < count; i++) {
        tr_json item = tr_gguf_array_next(&array);
        ok = separate(out, i, err) && tr_json_write(out, &item, err);
    }
    return ok && put(out, "]", err);
}

static bool write_value(tr_buffer *out, const tr_metadata *entry, tare_error *err) {
    if (entry->value.kind != TR_JSON_ARRAY)
        return tr_json_write(out, &entry->value, err);
    if (entry->array.count <= LONG_ARRAY_ITEMS)
        return write_items(out, entry->array, entry->array.count, err);
    return tr_buffer_format(out, err, "{\"length\":%zu,\"first\":", entry->array.count) &&
           write_items(out, entry->array, FIRST_ITEMS, err) && put(out, "}", err);
}

static bool write_metadata(tr_buffer *out, const tr_weights *weights, tare_error *err) {
    if (weights->config)
        return tr_json_write(out, weights->config, err);
    bool ok = put(out, "{", err);
    for (size_t i = 0; ok && i < weights->metadata_count; i++) {
        const tr_metadata *entry = &weights->metadata[i];
        ok = separate(out, i, err) && tr_json_write_string(out, entry->key, err) &&
             put(out, ":", err) && write_value(out, entry, err);
    }
    return ok && put(out, "}", err);
}

static bool write_file(tr_buffer *out, const tr_file *file, tare_error *err) {
    return put(out, "{\"path\":", err) && tr_json_write_string(out, tr_text_of(file->path), err) &&
           tr_buffer_format(out, err, ",\"bytes\":%zu}", file->size);
}

static bool write_tensor(tr_buffer *out, const tr_tensor *tensor, tare_error *err) {
    bool ok = put(out, "{\"name\":", err) && tr_json_write_string(out, tensor->name, err) &&
              tr_buffer_format(out, err, ",\"type\":\"%s\",\"shape\":[",
                               tr_type_info_of(tensor->type)->name);
    for (size_t axis = 0; ok && axis < tensor->rank; axis++)
        ok =
            separate(out, axis, err) && tr_buffer_format(out, err, "%" PRIu64, tensor->shape[axis]);
    return ok &&
           tr_buffer_format(out, err,
                            "],\"file\":%" PRIu32 ",\"offset\":%" PRIu64 ",\"bytes\":%" PRIu64 "}",
                            tensor->file, tensor->offset, tensor->bytes);
}

static uint64_t count_parameters(const tr_weights *weights) {
    uint64_t total = 0;
    for (size_t i = 0; i < weights->tensor_count; i++) {
        const tr_type_info *info = tr_type_info_of(weights->tensors[i].type);
        total += weights->tensors[i].bytes / info->block_bytes * info->block_weights;
    }
    return total;
}

bool tr_weights_describe(const tr_weights *weights, tr_buffer *out, tare_error *err) {
    bool ok = put(out, "{\"path\":", err) &&
              tr_json_write_string(out, tr_text_of(weights->path), err) &&
              tr_buffer_format(out, err, ",\"container\":\"%s\",\"parameters\":%" PRIu64,
                               weights->container == TR_CONTAINER_GGUF ? "gguf" : "safetensors",
                               count_parameters(weights)) &&
              put(out, ",\"files\":[", err);
    for (size_t i = 0; ok && i < weights->file_count; i++)
        ok = separate(out, i, err) && write_file(out, &weights->files[i], err);
    ok = ok && put(out, "],\"metadata\":", err) && write_metadata(out, weights, err) &&
         put(out, ",\"tensors\":[", err);
    for (size_t i = 0; ok && i < weights->tensor_count; i++)
        ok = separate(out, i, err) && write_tensor(out, &weights->tensors[i], err);
    return ok && put(out, "]}", err);
}
