/* What driver.c needs of a runtime. driver_tare.c and driver_peer.c each provide it, so that all
 * runtimes are timed by the same code. */
#ifndef BENCH_DRIVER_H
#define BENCH_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

#define DRIVER_BATCH 512

typedef struct driver_settings {
    const char *path;
    int threads, context;
    const char *variant; /* words such as "repack" and "flash", or the name of tare's kernels */
} driver_settings;

bool driver_open(const driver_settings *settings);
void driver_close(void);
int driver_vocabulary_size(void);

/* Appends tokens at `position`. Returns the logits of the last, or NULL on failure. */
const float *driver_step(const int32_t *tokens, int count, int position);
void driver_trim(int length);

#endif
