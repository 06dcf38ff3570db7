#include "cli/usage.h"

#include <inttypes.h>

void usage_print_heading(output *out) {
    output_print(out, "%11s%11s%9s%13s%10s\n", "private", "shared", "threads", "descriptors",
                 "mappings");
}

void usage_print(output *out, const tr_process_usage *usage) {
    output_print(out, "%11s%11s%9" PRIu64 "%13" PRIu64 "%10" PRIu64 "\n",
                 size_text(usage->private_bytes).text, size_text(usage->shared_bytes).text,
                 usage->threads, usage->descriptors, usage->mappings);
}

void usage_put(json_writer *json, const char *key, const tr_process_usage *usage) {
    json_open(json, key, '{');
    json_put(json, "private_bytes", json_size(usage->private_bytes));
    json_put(json, "shared_bytes", json_size(usage->shared_bytes));
    json_put(json, "threads", json_size(usage->threads));
    json_put(json, "descriptors", json_size(usage->descriptors));
    json_put(json, "mappings", json_size(usage->mappings));
    json_close(json, '}');
}

void usage_print_moments(output *out, const tr_process_usage usage[MOMENT_COUNT]) {
    static const char *const names[] = {"before loading", "while loaded", "after close"};
    output_print(out, "\n%-16s", "");
    usage_print_heading(out);
    for (int i = 0; i < MOMENT_COUNT; i++) {
        output_print(out, "%-16s", names[i]);
        usage_print(out, &usage[i]);
    }
}

void usage_put_moments(json_writer *json, const tr_process_usage usage[MOMENT_COUNT]) {
    static const char *const keys[] = {"before_loading", "while_loaded", "after_close"};
    json_open(json, "memory", '{');
    for (int i = 0; i < MOMENT_COUNT; i++)
        usage_put(json, keys[i], &usage[i]);
    json_close(json, '}');
}
