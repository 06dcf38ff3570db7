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
