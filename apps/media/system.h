/* What reading media needs of the operating system: chiefly, to run ffmpeg and ffprobe. */
#ifndef TARE_APPS_MEDIA_SYSTEM_H
#define TARE_APPS_MEDIA_SYSTEM_H

#include "base/common.h"

/* A program whose output is being read. */
typedef struct child {
    const atomic_bool *cancelled;
    intptr_t process, output, errors; /* -1 once gone */
    char log[4 * TR_KIB];             /* the last that it wrote to standard error, terminated */
    size_t log_size;
} child;

/* Finds arguments[0] on the PATH, and runs it with no shell and no input. The list ends in NULL.
 * Stop the child whether or not it started. */
bool child_start(child *c, const char *const *arguments, const atomic_bool *cancelled,
                 tare_error *err);

/* Waits for `capacity` bytes. Gives fewer only at the end of the output. */
bool child_read(child *c, void *out, size_t capacity, size_t *size, tare_error *err);

/* Drops the rest of the output and waits. `status` is the exit status, or 128 plus a signal. */
bool child_wait(child *c, int *status, tare_error *err);

/* Kills and reaps it, if it is still there. The log stays. */
void child_stop(child *c);

/* Gives what libraries have freed back to the system, where malloc would keep it. */
void system_return_heap(void);

#endif
