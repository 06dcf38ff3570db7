/* The parts of `tare audit`: audit.c and audit_diffuser.c say what a cycle does, audit_cycles.c
 * runs them, audit_verdict.c judges their figures, and audit_report.c prints them. */
#ifndef TARE_APPS_CLI_AUDIT_H
#define TARE_APPS_CLI_AUDIT_H

#include "base/system.h"
#include "common/model_settings.h"

#define MAX_CYCLES 100000
#define MAX_WORKERS 2 /* the CPU's, and a GPU's */

typedef struct cycle_figures {
    tr_process_usage loaded, closed; /* this process's and its workers' */
    size_t workers, workers_after_close;
    uint64_t ledger_bytes, ledger_peak_bytes; /* private, while loaded */
    uint64_t plan_bytes;                      /* the peak of private memory */
    uint64_t peak_bytes;    /* private, by the system, sampled at each report of progress */
    uint64_t picture_bytes; /* that this program held */
    int32_t encoded_tokens;

    /* Device memory. The driver's figures may be DRIVER_DOES_NOT_SAY. */
    uint64_t plan_device_bytes, ledger_device_bytes, ledger_closed_device_bytes;
    uint64_t driver_loaded_bytes, driver_closed_bytes;
} cycle_figures;

typedef struct audit {
    placement planned; /* before the first cycle; each then plans against what is free */
    tr_process_usage before;
    bool driver_may_stay; /* with threads and descriptors of its own */
    cycle_figures *cycles;
    size_t count;
    tr_buffer findings; /* apart by "; " */
} audit;

typedef struct audit_subject {
    bool (*plan)(void *user, placement *planned, tare_error *err);
    bool (*cycle)(app_context *app, void *user, cycle_figures *figures, tare_error *err);
    void *user;
    model_settings *model; /* which both follow */
} audit_subject;

/* Runs the cycles, prints their figures, and fails on a finding. */
bool audit_run(app_context *app, const audit_subject *subject, size_t count, bool as_json,
               tare_error *err);

/* Gives the processes' ids, or zeros. */
bool audit_find_workers(tare_runtime *runtime, const placement *where, int64_t ids[MAX_WORKERS],
                        tare_error *err);

/* Of this process and of those workers that are still there, which it adds to `count`. */
tr_process_usage audit_usage(const int64_t ids[MAX_WORKERS], size_t *count);

/* How many cycles come before growth counts. */
size_t audit_settling_cycles(const audit *a);

/* Whether the driver's figure is this process's use of a GPU, and so can be judged. */
bool audit_trusts_driver(const audit *a);

/* Fills in the findings. */
bool audit_judge(audit *a, tare_error *err);

void audit_print_heading(output *out, const audit *a);
void audit_print_cycle(output *out, const audit *a, size_t index);
void audit_print_ending(output *out, const audit *a);
bool audit_print_json(app_context *app, const audit *a, tare_error *err);

#endif
