/* Time and process facts on Linux. */
#include "base/system.h"

#include <unistd.h>

uint64_t tr_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t tr_process_id(void) {
    return (uint64_t)getpid();
}
