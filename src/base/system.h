/* What the system says of time, the machine and this process. */
#ifndef TR_BASE_SYSTEM_H
#define TR_BASE_SYSTEM_H

#include <time.h>

#include "base/common.h"

/* Never goes back. */
uint64_t tr_clock_ns(void);

/* The date and time of day in the machine's zone, found without malloc or global state. */
struct tm tr_local_time(void);

uint64_t tr_process_id(void);

/* Differs from call to call. Not for secrets. */
uint64_t tr_random_seed(void);

/* How many threads are worth running: physical performance cores, within the affinity mask and the
 * container's quota. At least 1. */
int tr_usable_cores(void);

/* Private memory that this process could still take without swapping, within the container's and
 * its own limits. UINT64_MAX if the system does not say. */
uint64_t tr_available_memory(void);

uint64_t tr_total_memory(void);

typedef enum tr_gpu_maker { TR_MADE_BY_ANYONE, TR_MADE_BY_NVIDIA, TR_MADE_BY_AMD } tr_gpu_maker;

/* False only if there is surely no such GPU that this process could use. Opens no driver. */
bool tr_system_has_gpu(tr_gpu_maker maker);

/* The system's own figures, to check the ledger against. Zero where it has none. */
typedef struct tr_process_usage {
    uint64_t private_bytes; /* resident or swapped, and backed by no file */
    uint64_t shared_bytes;  /* resident pages of files */
    uint64_t threads;
    uint64_t descriptors;
    uint64_t mappings;
} tr_process_usage;

tr_process_usage tr_process_usage_now(void);

/* The same figures for a worker. */
tr_process_usage tr_process_usage_of(int64_t id);

#endif
