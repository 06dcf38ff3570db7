/* Opens a model's files, and prints their description or the floats of one tensor.
 *
 *     weights_read map|copy|skip-tensors|failing-allocations PATH [TENSOR]
 *
 * An error is printed as its status, then its message. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "support/allocator.h"
#include "weights/weights.h"

typedef struct request {
    const char *path;
    const char *tensor;
    tr_weights_options options;
} request;

static bool decode(tr_weights *weights, const char *name, tr_text *out, tare_error *err) {
    const tr_tensor *tensor = tr_weights_tensor(weights, tr_text_of(name));
    const tr_type_info *info = tensor ? tr_type_info_of(tensor->type) : NULL;
    if (!info || !info->decode)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "%s is absent or has no decoder", name);
    size_t count = tensor->bytes / info->block_bytes * info->block_weights;
    float *values = TR_NEW(&weights->arena, float, count, err);
    if (!values)
        return false;
    info->decode(weights->files[tensor->file].data + tensor->offset, values, count);
    *out = (tr_text){(const char *)values, count * sizeof *values};
    return true;
}

static bool describe(tr_weights *weights, tr_text *out, tare_error *err) {
    tr_buffer buffer = {.arena = &weights->arena};
    bool ok = tr_weights_describe(weights, &buffer, err);
    *out = tr_buffer_text(&buffer);
    return ok;
}

static bool print(const tare_allocator *allocator, void *context, tare_error *err) {
    const request *job = context;
    tr_account account;
    tr_weights weights;
    tr_text out;
    tr_account_init_root(&account, allocator);
    bool ok =
        tr_weights_open(&weights, &account, job->path, &job->options, err) &&
        (job->tensor ? decode(&weights, job->tensor, &out, err) : describe(&weights, &out, err));
    ok = ok && fwrite(out.data, 1, out.size, stdout) == out.size;
    tr_weights_close(&weights);
    tare_bytes left = tr_account_report(&account).total;
    if (left.private_bytes || left.shared_bytes)
        abort();
    return ok;
}

int main(int count, char **arguments) {
    if (count < 3)
        return 2;
    tr_text mode = tr_text_of(arguments[1]);
    request job = {.path = arguments[2], .tensor = arguments[3]};
    job.options.copy = tr_text_is(mode, "copy");
    job.options.skip_tensors = tr_text_is(mode, "skip-tensors");
    if (tr_text_is(mode, "failing-allocations")) {
        sweep_failed_allocations(print, &job);
        return 0;
    }
    tare_error err = {0};
    if (print(NULL, &job, &err))
        return 0;
    printf("%d %s", (int)err.status, err.message);
    return 1;
}
