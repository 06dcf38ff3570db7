/* A download's progress on standard error: a bar on a terminal, and one line anywhere else. */
#ifndef TARE_APPS_HUB_PROGRESS_H
#define TARE_APPS_HUB_PROGRESS_H

#include "hub/job.h"

typedef struct hub_progress {
    const hub_file *file;
    bool has_bar;
    uint64_t first_bytes; /* what an earlier run left, which does not count towards the speed */
    uint64_t start_ns;
    uint64_t drawn_ns;
} hub_progress;

hub_progress hub_progress_start(const hub_job *job, const hub_file *file, uint64_t done_bytes);
void hub_progress_update(hub_progress *progress, uint64_t done_bytes);
void hub_progress_end(hub_progress *progress, uint64_t done_bytes);

#endif
