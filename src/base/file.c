#include "base/file.h"

#include "base/error.h"
#include "base/os/file_handle.h"
#include "base/process.h"

#define READ_SLICE_BYTES (16 * TR_MIB) /* between progress reports */

/* Closes the handle if it fails. */
static bool take_handle(tr_file *file, const char *path, intptr_t handle, tare_error *err) {
    static const uint8_t nothing[1] = {0};
    *file = (tr_file){.path = path, .data = nothing, .handle = handle};
    if (tr_handle_stat(handle, &file->size, &file->modified_ns, err))
        return true;
    tr_handle_close(handle);
    return false;
}

static bool open_file(tr_file *file, const char *path, tare_error *err) {
    intptr_t handle;
    *file = (tr_file){0};
    return tr_handle_open(path, &handle, err) && take_handle(file, path, handle, err);
}

bool tr_file_size(const char *path, size_t *size, tare_error *err) {
    tr_file file;
    if (!open_file(&file, path, err))
        return false;
    tr_handle_close(file.handle);
    *size = file.size;
    return true;
}

static bool map(tr_file *file, tr_account *account, tare_error *err) {
    if (file->size && !tr_handle_map(file->handle, file->size, &file->data, err)) {
        tr_handle_close(file->handle);
        return false;
    }
    file->account = account;
    return tr_account_charge(account, TARE_FOR_WEIGHTS, TR_SHARED, file->size, err);
}

bool tr_file_map(tr_file *file, tr_account *account, const char *path, tare_error *err) {
    return (open_file(file, path, err) && map(file, account, err)) || TR_FAIL_IN(err, "%s", path);
}

bool tr_file_adopt(tr_file *file, tr_account *account, intptr_t *handle, tare_error *err) {
    intptr_t taken = *handle;
    *handle = TR_NO_HANDLE;
    return (take_handle(file, "the model's file", taken, err) && map(file, account, err)) ||
           TR_FAIL_IN(err, "%s", file->path);
}

static bool read_slices(tr_file *file, tare_progress_fn *on_progress, void *user, tare_error *err) {
    for (size_t at = 0; at < file->size;) {
        size_t size = TR_MIN(file->size - at, READ_SLICE_BYTES);
        if (!tr_handle_read(file->handle, file->copy.start + at, size, err))
            return false;
        at += size;
        if (on_progress && !on_progress(user, at, file->size))
            return TR_FAIL(err, TARE_CANCELLED, "cancelled");
    }
    return true;
}

bool tr_file_read(tr_file *file, tr_account *account, tare_purpose purpose, const char *path,
                  size_t max_bytes, tare_progress_fn *on_progress, void *user, tare_error *err) {
    if (!open_file(file, path, err))
        return TR_FAIL_IN(err, "%s", path);
    bool ok = file->size <= max_bytes ||
              TR_FAIL(err, TARE_ERROR_LIMIT, "its %zu bytes are past the limit of %zu", file->size,
                      max_bytes);
    ok = ok && tr_region_open(&file->copy, account, purpose, file->size, file->size, err) &&
         read_slices(file, on_progress, user, err);
    tr_handle_close(file->handle);
    if (!ok) {
        tr_region_close(&file->copy);
        return TR_FAIL_IN(err, "%s", path);
    }
    file->account = account;
    file->data = file->copy.start;
    return true;
}

bool tr_file_check(const tr_file *file, tare_error *err) {
    size_t size;
    int64_t modified_ns;
    if (file->copy.start)
        return true;
    if (!tr_handle_stat(file->handle, &size, &modified_ns, err))
        return TR_FAIL_IN(err, "%s", file->path);
    return (size == file->size && modified_ns == file->modified_ns) ||
           TR_FAIL(err, TARE_ERROR_CHANGED,
                   "%s: the file changed while it was loaded; close the model and load it again",
                   file->path);
}

void tr_file_close(tr_file *file) {
    if (file->copy.start) {
        tr_region_close(&file->copy);
    } else if (file->account) {
        if (file->size)
            tr_handle_unmap(file->data, file->size);
        tr_handle_close(file->handle);
        tr_account_refund(file->account, TARE_FOR_WEIGHTS, TR_SHARED, file->size);
    }
    *file = (tr_file){0};
}
