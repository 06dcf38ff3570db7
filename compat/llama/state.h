/* The project's only global. llama.h has no handle for its logger or its list of devices.
 *
 * All of it is plain data but `runtime`, which serves only to describe devices: each model opens
 * drivers in a runtime of its own. So nothing here can be freed from under a model. */
#ifndef TL_STATE_H
#define TL_STATE_H

#include "common.h"

#define TL_MAX_DEVICES 16 /* of one back end, and for one model to choose from */

typedef enum tl_backend { TL_CUDA, TL_HIP, TL_VULKAN, TL_CPU, TL_BACKEND_COUNT } tl_backend;

typedef enum tl_standing {
    TL_UNDECIDED, /* nothing has asked for it yet */
    TL_WANTED,    /* its driver is to be tried when a list is next needed */
    TL_LISTED,
    TL_ABSENT /* it has no driver, or was unloaded */
} tl_standing;

struct ggml_backend_device {
    char name[16];
    char tare_name[16]; /* differs where GGML_VK_VISIBLE_DEVICES has renumbered it */
    char description[128];
    enum ggml_backend_dev_type type;
    ggml_backend_reg_t reg;
};

struct ggml_backend_reg {
    tl_standing standing;
    size_t device_count; /* 0 unless it is listed */
    struct ggml_backend_device devices[TL_MAX_DEVICES];
};

typedef struct tl_state {
    tl_mutex lock; /* guards the rest */
    ggml_log_callback on_log;
    void *log_user;
    bool is_begun; /* by llama_backend_init, and not ended since */
    bool is_ended; /* by llama_backend_free: the list is forgotten when the last model goes */
    struct llama_model *models;
    tare_runtime *runtime;
    struct ggml_backend_reg backends[TL_BACKEND_COUNT];
    char system_info[128];
} tl_state;

tl_state *tl_state_lock(void);
void tl_state_unlock(tl_state *state);

/* With the lock held, after a free: gives back whatever nothing needs any more. */
void tl_state_settle(tl_state *state);

/* The cores that this process may use. */
int32_t tl_default_threads(void);

#endif
