/* Prints the figures of `tare audit`. */
#include <inttypes.h>

#include "cli/audit.h"
#include "cli/usage.h"

void audit_print_heading(output *out, const audit *a) {
    output_print(out, "%6s%55s  |  %s\n", "", "private memory while loaded", "after close");
    output_print(out, "%6s%11s%11s%11s%11s%11s  |", "cycle", "system", "its peak", "ledger",
                 "its peak", "plan");
    usage_print_heading(out);
    output_print(out, "%6s%55s  |", "before", "");
    usage_print(out, &a->before);
}

void audit_print_cycle(output *out, const audit *a, size_t index) {
    const cycle_figures *c = &a->cycles[index];
    output_print(out, "%6zu%11s%11s%11s%11s%11s  |", index + 1,
                 size_text(c->loaded.private_bytes).text, size_text(c->peak_bytes).text,
                 size_text(c->ledger_bytes).text, size_text(c->ledger_peak_bytes).text,
                 size_text(c->plan_bytes).text);
    usage_print(out, &c->closed);
}

static short_text driver_cell(uint64_t bytes) {
    return bytes == DRIVER_DOES_NOT_SAY ? (short_text){"-"} : size_text(bytes);
}

static void print_device_table(output *out, const audit *a) {
    output_print(out, "\n%6s%33s  |  %s\n", "", "device memory while loaded", "after close");
    output_print(out, "%6s%11s%11s%11s  |%11s%11s\n", "cycle", "driver", "ledger", "plan", "driver",
                 "ledger");
    for (size_t i = 0; i < a->count; i++) {
        const cycle_figures *c = &a->cycles[i];
        output_print(out, "%6zu%11s%11s%11s  |%11s%11s\n", i + 1,
                     driver_cell(c->driver_loaded_bytes).text,
                     size_text(c->ledger_device_bytes).text, size_text(c->plan_device_bytes).text,
                     driver_cell(c->driver_closed_bytes).text,
                     size_text(c->ledger_closed_device_bytes).text);
    }
    output_print(out, "\n");
    if (a->cycles[0].driver_loaded_bytes == DRIVER_DOES_NOT_SAY)
        output_print(out, "The driver gives no figure, so the ledger's stands unchecked.\n");
    else if (a->planned.device.kind == TARE_DEVICE_SOFTWARE)
        output_print(out, "A software driver may count the whole machine's memory, so its figure "
                          "is not judged.\n");
}

/* What the process has at the end, above what it began with. */
static tr_process_usage kept_by(const audit *a) {
    const tr_process_usage *last = &a->cycles[a->count - 1].closed;
    return (tr_process_usage){.private_bytes =
                                  tr_less(last->private_bytes, a->before.private_bytes),
                              .threads = tr_less(last->threads, a->before.threads),
                              .descriptors = tr_less(last->descriptors, a->before.descriptors)};
}

static void print_verdict_beside_driver(output *out, const audit *a) {
    size_t settling = audit_settling_cycles(a);
    tr_process_usage kept = kept_by(a);
    output_print(out, "With the back end unloaded, the process keeps %s more than it began with.\n",
                 size_text(kept.private_bytes).text);
    if (kept.threads || kept.descriptors)
        output_print(out,
                     "CUDA and HIP cannot be ended once started, so %" PRIu64
                     " thread%s and %" PRIu64
                     " descriptor%s stay for good; with --isolate none does.\n",
                     kept.threads, kept.threads == 1 ? "" : "s", kept.descriptors,
                     kept.descriptors == 1 ? "" : "s");
    else
        output_print(out, "Threads and descriptors came back. ");
    if (a->count > settling)
        output_print(out, "No growth past a driver's allowance from cycle %zu to %zu.\n", settling,
                     a->count);
    else
        output_print(out, "To judge growth takes more cycles.\n");
}

void audit_print_ending(output *out, const audit *a) {
    if (placement_has_gpu(&a->planned))
        print_device_table(out, a);
    else if (!a->findings.size)
        output_print(out, "\n");
    if (a->findings.size)
        return;
    if (a->cycles[0].workers)
        output_print(out, "The figures include the workers, which ended with each cycle.\n");
    if (placement_has_gpu(&a->planned))
        print_verdict_beside_driver(out, a);
    else
        output_print(out, "No growth in %zu cycle%s.\n", a->count, a->count == 1 ? "" : "s");
}

static void put_device_memory(json_writer *json, const cycle_figures *c) {
    json_open(json, "device_memory", '{');
    json_put(json, "plan_bytes", json_size(c->plan_device_bytes));
    json_put(json, "ledger_bytes", json_size(c->ledger_device_bytes));
    json_put(json, "driver_bytes", json_driver_size(c->driver_loaded_bytes));
    json_put(json, "ledger_bytes_after_close", json_size(c->ledger_closed_device_bytes));
    json_put(json, "driver_bytes_after_close", json_driver_size(c->driver_closed_bytes));
    json_close(json, '}');
}

bool audit_print_json(app_context *app, const audit *a, tare_error *err) {
    json_writer json = json_start(&app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "passed", json_bool(!a->findings.size));
    json_put(&json, "findings", json_string(a->findings.data));
    placement_put(&a->planned, &json);
    json_put(&json, "driver_figure_is_judged", json_bool(audit_trusts_driver(a)));
    json_put(&json, "settling_cycles", json_size(audit_settling_cycles(a)));
    json_put(&json, "kept_private_bytes", json_size(kept_by(a).private_bytes));
    json_put(&json, "kept_threads", json_size(kept_by(a).threads));
    json_put(&json, "kept_descriptors", json_size(kept_by(a).descriptors));
    json_put(&json, "plan_peak_private_bytes",
             json_size(a->planned.plan.memory.peak_private_bytes));
    usage_put(&json, "before", &a->before);
    json_open(&json, "cycles", '[');
    for (const cycle_figures *c = a->cycles; c < a->cycles + a->count; c++) {
        json_open(&json, NULL, '{');
        json_put(&json, "ledger_private_bytes", json_size(c->ledger_bytes));
        json_put(&json, "ledger_peak_private_bytes", json_size(c->ledger_peak_bytes));
        json_put(&json, "system_peak_private_bytes", json_size(c->peak_bytes));
        json_put(&json, "encoded_tokens", json_integer(c->encoded_tokens));
        json_put(&json, "workers", json_size(c->workers));
        json_put(&json, "workers_after_close", json_size(c->workers_after_close));
        usage_put(&json, "while_loaded", &c->loaded);
        usage_put(&json, "after_close", &c->closed);
        if (placement_has_gpu(&a->planned))
            put_device_memory(&json, c);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
    return json_print(&json, &app->out);
}
