/* The flags that choose a chat template and its variables. */
#ifndef TARE_APPS_COMMON_TEMPLATE_SETTINGS_H
#define TARE_APPS_COMMON_TEMPLATE_SETTINGS_H

#include "base/json.h"
#include "common/flags.h"

/* Starts zeroed. */
typedef struct template_settings {
    const char *source;
    const char *source_path;
    const char *variables_json;
    const char *tools_path;
    int thinking; /* a tare_thinking */
} template_settings;

extern const flag_spec template_source_flags[];
extern const flag_spec template_variable_flags[];

/* Reads the files that were named, and sets the options that concern the template. */
bool template_apply(const template_settings *settings, tr_arena *arena, tare_chat_options *options,
                    tare_error *err);

/* Reads a file that must hold a JSON object or array. Gives its text, and its tree if asked. */
const char *template_read_json(tr_arena *arena, const char *path, tr_json_kind kind,
                               const tr_json **tree, tare_error *err);

#endif
