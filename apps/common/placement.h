/* Where a model runs, in words and as JSON. */
#ifndef TARE_APPS_COMMON_PLACEMENT_H
#define TARE_APPS_COMMON_PLACEMENT_H

#include "common/app.h"
#include "common/json_writer.h"

#define DRIVER_DOES_NOT_SAY UINT64_MAX /* as tare_device.used_bytes */

typedef struct placement {
    tare_plan plan;
    tare_device device; /* the one that the plan names */
} placement;

static inline bool placement_has_gpu(const placement *p) {
    return p->device.kind != TARE_DEVICE_CPU;
}

/* Whether the driver's figure for memory in use is this process's. Lavapipe's is the machine's. */
static inline bool placement_counts_own_use(const placement *p) {
    return p->device.used_bytes != DRIVER_DOES_NOT_SAY && p->device.kind != TARE_DEVICE_SOFTWARE;
}

/* Describes the plan's device as it is now. */
bool placement_read_device(placement *p, tare_runtime *runtime, tare_error *err);

/* Takes the plan by which the model was loaded or last woken. */
bool placement_read(placement *p, tare_runtime *runtime, tare_model *model, tare_error *err);

/* Such as "Vulkan0 (its description): 20 of 29 layers", with the reason for any fall-back. */
typedef struct placement_text {
    char text[TR_KIB];
} placement_text;

placement_text placement_describe(const placement *p);

/* Writes a line to the log, unless the last such line said the same. */
void placement_tell(const placement *p, app_context *app);

/* Adds the keys "device" and "placement". */
void placement_put(const placement *p, json_writer *json);

/* Adds a sum of tare_gpu_path as an array of names. */
void placement_put_paths(json_writer *json, const char *key, uint64_t paths);

/* A size, or null for DRIVER_DOES_NOT_SAY. */
static inline tr_json json_driver_size(uint64_t bytes) {
    return bytes == DRIVER_DOES_NOT_SAY ? (tr_json){.kind = TR_JSON_NULL} : json_size(bytes);
}

#endif
