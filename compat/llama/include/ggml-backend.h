/* The back ends and devices of ggml-backend.h, served by tare.
 *
 * Every back end is built in. Its driver is opened when a list is first asked for, or when a model
 * needs it. Handles are never freed, so a stale one is refused and harms nothing. Any thread may
 * call these functions. */
#ifndef TARE_LLAMA_GGML_BACKEND_H
#define TARE_LLAMA_GGML_BACKEND_H

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ggml_backend_reg *ggml_backend_reg_t;
typedef struct ggml_backend_device *ggml_backend_dev_t;
typedef struct ggml_backend_buffer_type *ggml_backend_buffer_type_t;
typedef bool (*ggml_backend_sched_eval_callback)(struct ggml_tensor *tensor, bool ask,
                                                 void *user_data);

/* ---- Back ends: "CUDA", "ROCm", "Vulkan" and "CPU", in that order ---- */

/* Registers each back end whose driver the system has. The folder is not read. */
GGML_API void ggml_backend_load_all(void);
GGML_API void ggml_backend_load_all_from_path(const char *folder);

/* Registers the back end that a file such as libggml-vulkan.so is named for: cpu, vulkan, cuda or
 * hip. The file is not read. Gives NULL for any other name, or if the driver does not open. */
GGML_API ggml_backend_reg_t ggml_backend_load(const char *path);

/* Takes a back end off the list and closes its driver. A model that already runs on it goes on,
 * and keeps the driver until it is freed. */
GGML_API void ggml_backend_unload(ggml_backend_reg_t reg);

GGML_API size_t ggml_backend_reg_count(void);
GGML_API ggml_backend_reg_t ggml_backend_reg_get(size_t index);
GGML_API ggml_backend_reg_t ggml_backend_reg_by_name(const char *name);
GGML_API const char *ggml_backend_reg_name(ggml_backend_reg_t reg);
GGML_API size_t ggml_backend_reg_dev_count(ggml_backend_reg_t reg);
GGML_API ggml_backend_dev_t ggml_backend_reg_dev_get(ggml_backend_reg_t reg, size_t index);

/* ---- Devices ----
 *
 * GGML_VK_VISIBLE_DEVICES, such as "2,0", picks Vulkan's devices by the driver's numbers; they are
 * then called Vulkan0, Vulkan1 and so on. Only in this way is a software device listed. */

enum ggml_backend_dev_type {
    GGML_BACKEND_DEVICE_TYPE_CPU,
    GGML_BACKEND_DEVICE_TYPE_GPU,
    GGML_BACKEND_DEVICE_TYPE_IGPU,
    GGML_BACKEND_DEVICE_TYPE_ACCEL, /* tare has none of these two */
    GGML_BACKEND_DEVICE_TYPE_META
};

/* Features of ggml's buffers and streams. Only the last is ever true. */
struct ggml_backend_dev_caps {
    bool async, host_buffer, buffer_from_host_ptr, events, mmap_support;
};

struct ggml_backend_dev_props {
    const char *name;
    const char *description;
    size_t memory_free, memory_total;
    enum ggml_backend_dev_type type;
    const char *device_id; /* NULL */
    struct ggml_backend_dev_caps caps;
};

/* A search that finds nothing gives NULL. */
GGML_API size_t ggml_backend_dev_count(void);
GGML_API ggml_backend_dev_t ggml_backend_dev_get(size_t index);
GGML_API ggml_backend_dev_t ggml_backend_dev_by_name(const char *name);
GGML_API ggml_backend_dev_t ggml_backend_dev_by_type(enum ggml_backend_dev_type type);

GGML_API const char *ggml_backend_dev_name(ggml_backend_dev_t device);
GGML_API const char *ggml_backend_dev_description(ggml_backend_dev_t device);
GGML_API ggml_backend_reg_t ggml_backend_dev_backend_reg(ggml_backend_dev_t device);
GGML_API void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t *free_bytes,
                                      size_t *total_bytes);
GGML_API void ggml_backend_dev_get_props(ggml_backend_dev_t device,
                                         struct ggml_backend_dev_props *props);
GGML_API enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device);

#ifdef __cplusplus
}
#endif
#endif
