/* Collects files and tensors for either container, and checks that the one holds the other. */
#include "weights/reader.h"

#include <inttypes.h>

/* Keeps sums over all tensors, and sizes in bytes, far from overflowing. */
#define MAX_TENSOR_WEIGHTS ((uint64_t)1 << 40)

bool tr_weights_add_file(tr_weights *weights, const char *path, const tr_weights_options *options,
                         tare_error *err) {
    tr_file *files = tr_grow(&weights->arena, weights->files, &weights->file_capacity,
                             weights->file_count + 1, sizeof *files, err);
    if (!files)
        return false;
    weights->files = files;
    tr_file *file = &files[weights->file_count++];
    tr_account *account = weights->arena.account;
    return options->copy ? tr_file_read(file, account, TARE_FOR_WEIGHTS, path, SIZE_MAX,
                                        options->on_progress, options->user, err)
                         : tr_file_map(file, account, path, err);
}

tr_tensor *tr_weights_add_tensors(tr_weights *weights, uint64_t count, tare_error *err) {
    size_t first = weights->tensor_count;
    if (count > TR_MAX_TENSORS - first) {
        tr_error_set(err, TARE_ERROR_LIMIT,
                     "it lists %" PRIu64 " tensors, and a model may have %zu in all", count,
                     TR_MAX_TENSORS);
        return NULL;
    }
    tr_tensor *tensors = tr_grow(&weights->arena, weights->tensors, &weights->tensor_capacity,
                                 first + (size_t)count, sizeof *tensors, err);
    if (!tensors)
        return NULL;
    weights->tensors = tensors;
    weights->tensor_count += (size_t)count;
    return tensors + first;
}

bool tr_tensor_measure(tr_tensor *tensor, tare_error *err) {
    uint64_t weights = 1, extent = 1; /* an empty axis must not hide the size of the others */
    for (uint32_t axis = 0; axis < TR_MAX_RANK; axis++) {
        if (axis >= tensor->rank)
            tensor->shape[axis] = 1;
        weights = tr_multiply(weights, tensor->shape[axis]);
        extent = tr_multiply(extent, TR_MAX(tensor->shape[axis], 1));
    }
    if (extent > MAX_TENSOR_WEIGHTS)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "its shape is past the limit of %" PRIu64 " weights",
                       MAX_TENSOR_WEIGHTS);
    const tr_type_info *info = tr_type_info_of(tensor->type);
    if (tensor->shape[0] % info->block_weights)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "its rows have %" PRIu64 " weights, but %s comes in blocks of %" PRIu32,
                       tensor->shape[0], info->name, info->block_weights);
    tensor->bytes = weights / info->block_weights * info->block_bytes;
    return true;
}

static uint64_t add_saturating(uint64_t a, uint64_t b) {
    return a + TR_MIN(b, UINT64_MAX - a);
}

bool tr_weights_place_tensors(const tr_weights *weights, tr_tensor *tensors, size_t count,
                              uint64_t data_start, tare_error *err) {
    size_t file_bytes = tr_weights_last_file(weights)->size;
    uint64_t total_bytes = 0;
    for (tr_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        tensor->file = (uint32_t)weights->file_count - 1;
        tensor->offset = add_saturating(data_start, tensor->offset);
        uint64_t end = add_saturating(tensor->offset, tensor->bytes);
        if (end > file_bytes)
            return TR_FAIL(err, TARE_ERROR_FORMAT,
                           "%.*s ends at byte %" PRIu64 ", but the file has %zu" TR_DOWNLOAD_AGAIN,
                           TR_QUOTE(tensor->name), end, file_bytes);
        total_bytes += tensor->bytes;
    }
    /* Tensors that shared their data would let a small file ask for any amount of work. */
    return !count || total_bytes <= file_bytes - data_start ||
           TR_FAIL(err, TARE_ERROR_FORMAT,
                   "its tensors overlap: they need %" PRIu64 " bytes, and it has %" PRIu64
                   " of data" TR_DOWNLOAD_AGAIN,
                   total_bytes, file_bytes - data_start);
}

bool tr_weights_index_tensors(tr_weights *weights, tare_error *err) {
    bool ok = tr_name_index_open(&weights->tensor_index, &weights->arena, weights->tensors,
                                 weights->tensor_count, sizeof(tr_tensor), err);
    for (size_t i = 0; ok && i < weights->tensor_count; i++) {
        ok = tr_name_index_add(&weights->tensor_index, i, "tensor", err) ||
             TR_FAIL_IN(err, "%s", weights->files[weights->tensors[i].file].path);
    }
    return ok;
}
