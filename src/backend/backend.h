/* A back end: one table of functions that runs programs on one kind of device.
 *
 * The engine checks every argument, so a back end trusts them. It is given handles, sizes and file
 * offsets, and never the caller's memory or a callback: data passes through windows that the back
 * end itself hands out. Another process can therefore stand behind the table.
 *
 * Calls on different loaded programs, or different caches, may be made at the same time. */
#ifndef TR_BACKEND_BACKEND_H
#define TR_BACKEND_BACKEND_H

#include "base/file.h"
#include "program/program.h"

typedef struct tr_device tr_device;

typedef struct tr_device_options {
    int threads;
    const char *cpu_kernels; /* a name that tr_cpu_kernels_choose gave */
} tr_device_options;

/* Words that the engine and a running program share. */
typedef struct tr_signals {
    _Atomic uint64_t cancelled_ticket;        /* stops the run that has this ticket */
    _Atomic uint64_t op_ns[TR_OP_KIND_COUNT]; /* added to by runs that are timed */
} tr_signals;

typedef struct tr_run {
    size_t first_op, end_op;
    size_t rows;
    uint64_t ticket; /* above zero */
    bool timed;
} tr_run;

/* What a device and a program loaded on it will charge. */
typedef struct tr_footprint {
    tare_bytes stacks;
    tare_bytes scratch;
} tr_footprint;

typedef struct tr_backend {
    const char *name;

    /* These two allocate nothing, and need no device. */
    tr_footprint (*measure)(const tr_account *account, const tr_device_options *options,
                            const tr_program *program);
    tare_bytes (*measure_cache)(const tr_account *account, uint64_t bytes);

    tr_device *(*open)(tr_account *account, const tr_device_options *options, tare_error *err);
    void (*close)(tr_device *device);

    /* The planned program, its files and the signals outlive what this returns. */
    tr_handle (*load)(tr_device *device, tr_account *account, const tr_program *program,
                      const tr_file *files, tr_signals *signals, tare_error *err);
    void (*unload)(tr_device *device, tr_handle loaded);

    /* A window on a value, good until the next run. What is written to `input` reaches that run. */
    void *(*input)(tr_device *device, tr_handle loaded, tr_value value, size_t rows,
                   tare_error *err);
    const void *(*output)(tr_device *device, tr_handle loaded, tr_value value, size_t rows,
                          tare_error *err);

    /* Returns when the operations are done, or soon after they are cancelled. */
    bool (*run)(tr_device *device, tr_handle loaded, const tr_run *run, tare_error *err);

    /* Times bare arithmetic, and bare reading of the program's weights. */
    void (*measure_limits)(tr_device *device, tr_handle loaded, const atomic_bool *cancelled,
                           tare_limits *limits);

    /* A cache starts empty, and is resized by whole pages. Shrinking cannot fail. */
    tr_handle (*cache_open)(tr_device *device, tr_account *account, uint64_t capacity_bytes,
                            tare_error *err);
    bool (*cache_resize)(tr_device *device, tr_handle cache, uint64_t bytes, tare_error *err);
    bool (*cache_copy)(tr_device *device, tr_handle to, tr_handle from, uint64_t offset,
                       uint64_t bytes, tare_error *err);
    void (*cache_close)(tr_device *device, tr_handle cache);
} tr_backend;

const tr_backend *tr_cpu_backend(void);

/* Gives the static name of the kernels asked for, or with NULL of the fastest that will run. */
const char *tr_cpu_kernels_choose(const char *wanted, tare_error *err);

#endif
