/* Files, mapped read-only so that their pages stay the page cache's. */
#ifndef TR_BASE_FILE_H
#define TR_BASE_FILE_H

#include "base/ledger.h"

typedef enum tr_path_kind { TR_PATH_MISSING, TR_PATH_FILE, TR_PATH_FOLDER } tr_path_kind;

/* Follows links. Whatever exists and is no folder counts as a file. */
tr_path_kind tr_path_kind_of(const char *path);

typedef struct tr_file {
    const char *path; /* borrowed, for messages */
    const uint8_t *data;
    size_t size;
    tr_account *account; /* NULL unless open */
    intptr_t handle;
    int64_t modified_ns;
    tr_region copy; /* holds the data of a file that was read instead of mapped */
} tr_file;

/* Fails unless it is a regular file that can be read. The error does not name it. */
bool tr_file_size(const char *path, size_t *size, tare_error *err);

/* Maps a regular file, and charges it as shared weights. Never blocks on a pipe. */
bool tr_file_map(tr_file *file, tr_account *account, const char *path, tare_error *err);

/* The same for a file that another process opened. It takes over the handle. */
bool tr_file_adopt(tr_file *file, tr_account *account, intptr_t *handle, tare_error *err);

/* Reads a regular file of at most `max_bytes` into private memory. `on_progress` may be NULL. */
bool tr_file_read(tr_file *file, tr_account *account, tare_purpose purpose, const char *path,
                  size_t max_bytes, tare_progress_fn *on_progress, void *user, tare_error *err);

/* Fails with TARE_ERROR_CHANGED if a mapped file has been written to or truncated. */
bool tr_file_check(const tr_file *file, tare_error *err);

/* Accepts a zeroed file, and one that failed to open. */
void tr_file_close(tr_file *file);

#endif
