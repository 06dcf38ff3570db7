/* Judges the figures of `tare audit`. */
#include <inttypes.h>

#include "cli/audit.h"

#define GROWTH_ALLOWANCE_BYTES (256 * TR_KIB) /* over all cycles after the first */

#define DRIVER_LEAST_CYCLES 2 /* lavapipe's heap gains some 10 MiB in the second */

/* What a driver's heap may gain in each cycle, and by how much it may swing. */
#define DRIVER_CYCLE_BYTES (256 * TR_KIB)
#define DRIVER_SWING_BYTES (4 * TR_MIB)
#define DRIVER_SWING_MAPPINGS 4

typedef struct check {
    const char *complaint; /* followed by both figures */
    uint64_t found, expected, allowance;
    bool in_bytes;
} check;

static short_text figure(uint64_t value, bool in_bytes) {
    short_text text;
    snprintf(text.text, sizeof text.text, "%" PRIu64 "%s", in_bytes ? value / TR_KIB : value,
             in_bytes ? " KiB" : "");
    return text;
}

static bool apply(audit *a, const check *checks, size_t count, tare_error *err) {
    for (const check *c = checks; c < checks + count; c++)
        if (c->found > c->expected + c->allowance &&
            !tr_buffer_format(&a->findings, err, "%s%s (%s against %s)",
                              a->findings.size ? "; " : "", c->complaint,
                              figure(c->found, c->in_bytes).text,
                              figure(c->expected, c->in_bytes).text))
            return false;
    return true;
}

/* The C library sets up its heap and its threads once. A driver takes longer to fill its caches. */
size_t audit_settling_cycles(const audit *a) {
    if (!placement_has_gpu(&a->planned))
        return 1;
    return TR_MIN(TR_MAX(a->count / 2, DRIVER_LEAST_CYCLES), a->count);
}

bool audit_trusts_driver(const audit *a) {
    for (size_t i = 0; i < a->count; i++)
        if (a->cycles[i].driver_closed_bytes == DRIVER_DOES_NOT_SAY)
            return false;
    return placement_counts_own_use(&a->planned);
}

/* What holds with or without a driver. A broken promise is told once, for its first cycle. */
static bool judge_promises(audit *a, tare_error *err) {
    bool ok = true;
    for (const cycle_figures *c = a->cycles; ok && !a->findings.size && c < a->cycles + a->count;
         c++) {
        const check checks[] = {
            {"the ledger passed the plan", c->ledger_peak_bytes, c->plan_bytes, 0, true},
            {"the ledger's device memory passed the plan", c->ledger_device_bytes,
             c->plan_device_bytes, 0, true},
            {"the ledger kept device memory", c->ledger_closed_device_bytes, 0, 0, true},
            {"workers outlived the model", c->workers_after_close, 0, 0, false}};
        ok = apply(a, checks, TR_COUNT(checks), err);
    }
    return ok;
}

/* A driver that stays may keep what it took while it settled, and no more. */
static bool judge_threads_and_descriptors(audit *a, tare_error *err) {
    uint64_t threads = a->before.threads, descriptors = a->before.descriptors;
    bool may_keep = a->driver_may_stay && placement_has_gpu(&a->planned);
    for (size_t i = 0; may_keep && i < audit_settling_cycles(a); i++) {
        threads = TR_MAX(threads, a->cycles[i].closed.threads);
        descriptors = TR_MAX(descriptors, a->cycles[i].closed.descriptors);
    }
    const tr_process_usage *last = &a->cycles[a->count - 1].closed;
    const check checks[] = {{"threads grew", last->threads, threads, 0, false},
                            {"descriptors grew", last->descriptors, descriptors, 0, false}};
    return apply(a, checks, TR_COUNT(checks), err);
}

/* All the memory in the process is tare's or the C library's. */
static bool judge_alone(audit *a, tare_error *err) {
    const tr_process_usage *first = &a->cycles[0].closed, *last = &a->cycles[a->count - 1].closed;
    uint64_t system_peak = 0, most_ledger = 0;
    uint64_t program = a->before.private_bytes + a->cycles[0].picture_bytes;
    for (size_t i = 0; i < a->count; i++) {
        system_peak = TR_MAX(system_peak, a->cycles[i].peak_bytes);
        most_ledger = TR_MAX(most_ledger, a->cycles[i].ledger_peak_bytes);
    }
    const check checks[] = {{"the first cycle kept private memory", first->private_bytes,
                             a->before.private_bytes, APP_ALLOWANCE_BYTES, true},
                            {"private memory grew", last->private_bytes, first->private_bytes,
                             GROWTH_ALLOWANCE_BYTES, true},
                            {"mappings grew", last->mappings, first->mappings, 0, false},
                            {"private memory passed the plan", system_peak,
                             program + a->cycles[0].plan_bytes, APP_ALLOWANCE_BYTES, true},
                            {"private memory passed the ledger", system_peak, program + most_ledger,
                             APP_ALLOWANCE_BYTES, true}};
    return apply(a, checks, TR_COUNT(checks), err);
}

/* The system cannot tell the driver's memory from tare's, so only lasting growth is judged: the
 * last cycle against the most that any left while the driver settled. */
static bool judge_beside_driver(audit *a, tare_error *err) {
    size_t settling = audit_settling_cycles(a), judged = a->count - settling;
    const cycle_figures *last = &a->cycles[a->count - 1];
    uint64_t private_bytes = 0, mappings = 0, device_bytes = 0;
    for (const cycle_figures *c = a->cycles; c < a->cycles + settling; c++) {
        private_bytes = TR_MAX(private_bytes, c->closed.private_bytes);
        mappings = TR_MAX(mappings, c->closed.mappings);
        device_bytes = TR_MAX(device_bytes, c->driver_closed_bytes);
    }
    const check process[] = {
        {"private memory grew", last->closed.private_bytes, private_bytes,
         DRIVER_SWING_BYTES + judged * DRIVER_CYCLE_BYTES, true},
        {"mappings grew", last->closed.mappings, mappings, DRIVER_SWING_MAPPINGS, false}};
    const check device = {"device memory grew", last->driver_closed_bytes, device_bytes,
                          DRIVER_SWING_BYTES, true};
    return apply(a, process, TR_COUNT(process), err) &&
           (!audit_trusts_driver(a) || apply(a, &device, 1, err));
}

bool audit_judge(audit *a, tare_error *err) {
    return judge_promises(a, err) && judge_threads_and_descriptors(a, err) &&
           (placement_has_gpu(&a->planned) ? judge_beside_driver(a, err) : judge_alone(a, err));
}
