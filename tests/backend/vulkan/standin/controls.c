/* Settings, counts, and the choice of the call that fails. */
#include <stdio.h>

#include "standin.h"

struct settings settings;
struct counts counts;

static const char *_Atomic first_failed = "";

EXPORTED standin_set_fn standin_set;
EXPORTED standin_count_fn standin_count;
EXPORTED standin_failed_fn standin_failed;

/* ---- Settings ---- */

#define TEXT(name) {#name, settings.name, NULL},
#define NUMBER(name) {#name, NULL, &settings.name},

/* clang-format off */
static const struct {
    const char *name;
    char *text;
    uint64_t *number;
} known[] = {
    TEXT(kind) TEXT(heap) TEXT(hide) TEXT(broken) TEXT(report) TEXT(dump) NUMBER(budget)
    NUMBER(api_minor) NUMBER(workgroups) NUMBER(allocation) NUMBER(allocations)
    NUMBER(transfer_queue) NUMBER(keep_failing) NUMBER(cap) NUMBER(refuse_imports) NUMBER(reverse)
    NUMBER(drop_barriers) NUMBER(late) NUMBER(poison) NUMBER(fail) NUMBER(lose)
    NUMBER(residue) NUMBER(driver_id) NUMBER(refuse_broken)
};
/* clang-format on */

uint64_t number_in(const char *text) {
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    int shift = *end == 'K' ? 10 : *end == 'M' ? 20 : *end == 'G' ? 30 : 0;
    if (end == text || !item_is(end + (shift > 0), ""))
        complain("'%s' is not a number", text);
    return number << shift;
}

const char *list_item(const char *list, size_t index) {
    for (; index > 0 && *list; list++)
        index -= *list == '+';
    return *list ? list : NULL;
}

bool item_is(const char *item, const char *name) {
    return strcspn(item, "+") == strlen(name) && strncmp(item, name, strlen(name)) == 0;
}

bool is_hidden(const char *name) {
    const char *item;
    for (size_t i = 0; (item = list_item(settings.hide, i)); i++)
        if (item_is(item, name))
            return true;
    return false;
}

static void reset(void) {
    memset(&settings, 0, sizeof settings);
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        counts.calls[i] = 0;
    counts.all_calls = counts.results = counts.failures = counts.transfer_submissions = 0;
    counts.peak_device_bytes = counts.device_bytes;
}

static void set_number(uint64_t *setting, uint64_t number) {
    if (number && setting == &settings.fail) {
        number += counts.results;
        first_failed = "";
    }
    if (number && setting == &settings.lose)
        number += counts.calls[CALL_vkQueueSubmit];
    *setting = number;
}

static void set(const char *name, const char *value) {
    size_t i = 0;
    while (i < COUNT(known) && strcmp(name, known[i].name) != 0)
        i++;
    if (i == COUNT(known))
        complain("there is no setting '%s'", name);
    if (known[i].text)
        snprintf(known[i].text, MAX_TEXT_BYTES, "%s", value);
    else
        set_number(known[i].number, number_in(value));
}

void standin_set(const char *words) {
    char *copy = copy_of(words, strlen(words)), *rest;
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(word, '=');
        if (equals)
            *equals = 0;
        if (strcmp(word, "reset") == 0)
            reset();
        else
            set(word, equals ? equals + 1 : "1");
    }
    free(copy);
}

__attribute__((constructor)) static void read_environment(void) {
    const char *words = getenv("TARE_STANDIN");
    standin_set(words ? words : "");
}

/* ---- Calls ---- */

void count_call(function called) {
    counts.calls[called]++;
    counts.all_calls++;
}

VkResult fault_in(function called) {
    count_call(called);
    uint64_t number = ++counts.results;
    if (!settings.fail || number < settings.fail ||
        (number > settings.fail && !settings.keep_failing))
        return VK_SUCCESS;
    if (number == settings.fail)
        first_failed = function_names[called];
    counts.failures++;
    bool takes_device_memory = called == CALL_vkAllocateMemory || called == CALL_vkResetFences ||
                               called == CALL_vkResetCommandPool;
    return takes_device_memory ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_ERROR_OUT_OF_HOST_MEMORY;
}

const char *standin_failed(void) {
    return first_failed;
}

/* ---- Counts ---- */

typedef struct figure {
    const char *name;
    uint64_t value;
} figure;

/* The name is NULL past the last. */
static figure figure_at(size_t index) {
    if (index < FUNCTION_COUNT)
        return (figure){function_names[index], counts.calls[index]};
    index -= FUNCTION_COUNT;
    if (index < KIND_COUNT)
        return (figure){kind_names[index], live_objects[index]};
    uint64_t objects = 0;
    for (size_t i = 0; i < KIND_COUNT; i++)
        objects += live_objects[i];
    const figure totals[] = {{"objects", objects},
                             {"calls", counts.all_calls},
                             {"results", counts.results},
                             {"failures", counts.failures},
                             {"transfer_submissions", counts.transfer_submissions},
                             {"device_bytes", counts.device_bytes},
                             {"host_bytes", counts.host_bytes},
                             {"imported_bytes", counts.imported_bytes},
                             {"peak_device_bytes", counts.peak_device_bytes},
                             {NULL, 0}};
    return totals[index - KIND_COUNT];
}

uint64_t standin_count(const char *name) {
    figure found;
    for (size_t i = 0; (found = figure_at(i)).name; i++)
        if (strcmp(name, found.name) == 0)
            return found.value;
    complain("there is no count '%s'", name);
}

void write_report(void) {
    if (!settings.report[0])
        return;
    FILE *file = fopen(settings.report, "w");
    if (!file)
        complain("cannot write %s", settings.report);
    figure next;
    for (size_t i = 0; (next = figure_at(i)).name; i++)
        fprintf(file, "%c\"%s\": %llu\n", i ? ',' : '{', next.name, (unsigned long long)next.value);
    fputs("}\n", file);
    fclose(file);
}
