/* The system's figures for this process, as the end of a table's row and as JSON. */
#ifndef TARE_APPS_CLI_USAGE_H
#define TARE_APPS_CLI_USAGE_H

#include "base/system.h"
#include "common/json_writer.h"

void usage_print_heading(output *out);
void usage_print(output *out, const tr_process_usage *usage);
void usage_put(json_writer *json, const char *key, const tr_process_usage *usage);

/* The figures of --show-memory. */
typedef enum moment { BEFORE_LOADING, WHILE_LOADED, AFTER_CLOSE, MOMENT_COUNT } moment;

void usage_print_moments(output *out, const tr_process_usage usage[MOMENT_COUNT]);
void usage_put_moments(json_writer *json, const tr_process_usage usage[MOMENT_COUNT]);

#endif
