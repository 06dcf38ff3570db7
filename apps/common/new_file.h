/* A file that gets its name only once it is whole. Until then it is hidden, in the same folder. */
#ifndef TARE_APPS_COMMON_NEW_FILE_H
#define TARE_APPS_COMMON_NEW_FILE_H

#include "common/output.h"

typedef struct new_file {
    const char *path;
    const char *temporary_path;
    output out;
} new_file;

/* After this succeeds, write to `out`, then keep or discard the file. It has the permissions of any
 * that it would replace. */
bool new_file_open(new_file *file, tr_arena *arena, const char *path, tare_error *err);
void new_file_discard(new_file *file);

/* Fails with TARE_ERROR_FILE if the bytes cannot be written, and with TARE_ERROR_CHANGED if they
 * cannot have that name, as when it is taken and `replaces` is false. */
bool new_file_keep(new_file *file, bool replaces, tare_error *err);

/* Fails unless a file could be made beside this path. */
bool new_file_check(tr_arena *arena, const char *path, tare_error *err);

#endif
