/* The system's figures for this process. */
#ifndef TESTS_ENGINE_USAGE_H
#define TESTS_ENGINE_USAGE_H

#include <stdio.h>

#include "base/system.h"
#include "base/thread.h"

/* Waits a little, because the system may list a thread for a moment after its join. */
static inline tr_process_usage usage_with_threads(uint64_t threads) {
    uint64_t give_up = tr_clock_ns() + 500000000;
    while (tr_process_usage_now().threads > threads && tr_clock_ns() < give_up)
        tr_thread_yield();
    return tr_process_usage_now();
}

/* One JSON object on a line. */
static inline void print_usage(const char *when, tr_process_usage usage) {
    printf(
        "{\"when\": \"%s\", \"private_bytes\": %llu, \"threads\": %llu, \"descriptors\": %llu}\n",
        when, (unsigned long long)usage.private_bytes, (unsigned long long)usage.threads,
        (unsigned long long)usage.descriptors);
    fflush(stdout);
}

#endif
