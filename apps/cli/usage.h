/* The system's figures for this process, as the end of a table's row and as JSON. */
#ifndef TARE_APPS_CLI_USAGE_H
#define TARE_APPS_CLI_USAGE_H

#include "base/system.h"
#include "common/json_writer.h"

void usage_print_heading(output *out);
void usage_print(output *out, const tr_process_usage *usage);
void usage_put(json_writer *json, const char *key, const tr_process_usage *usage);

#endif
