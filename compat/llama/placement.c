#include "placement.h"

#include "registry.h"

/* The GPUs that llama.cpp would spread a model over. `main_gpu` and `tensor_split` count these. */
typedef struct gpus {
    ggml_backend_dev_t handles[TL_MAX_DEVICES];
    struct ggml_backend_device devices[TL_MAX_DEVICES];
    size_t count;
} gpus;

static bool add(gpus *list, ggml_backend_dev_t handle) {
    if (list->count == TL_MAX_DEVICES)
        return true;
    if (!tl_device_read(handle, &list->devices[list->count]))
        return false;
    list->handles[list->count] = handle;
    list->count += list->devices[list->count].type != GGML_BACKEND_DEVICE_TYPE_CPU;
    return true;
}

/* A card that both CUDA and Vulkan drive counts once. */
static bool is_there_already(const gpus *list, ggml_backend_dev_t handle) {
    for (size_t i = 0; i < list->count; i++)
        if (list->devices[i].reg != handle->reg &&
            strcmp(list->devices[i].description, handle->description) == 0)
            return true;
    return false;
}

static void add_all(gpus *list, enum ggml_backend_dev_type type) {
    ggml_backend_dev_t handle;
    for (size_t i = 0; (handle = ggml_backend_dev_get(i)); i++)
        if (handle->type == type && !is_there_already(list, handle))
            add(list, handle);
}

static bool gather(const char *function, ggml_backend_dev_t *named, gpus *list) {
    for (size_t i = 0; named && named[i]; i++)
        if (!TL_REQUIRE(function, add(list, named[i]),
                        "devices[%d] belongs to a back end that has been unloaded", (int)i))
            return false;
    if (!named)
        add_all(list, GGML_BACKEND_DEVICE_TYPE_GPU);
    if (!named && !list->count)
        add_all(list, GGML_BACKEND_DEVICE_TYPE_IGPU);
    return true;
}

static size_t roomiest(const gpus *list) {
    size_t best = 0, most_bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        size_t free_bytes;
        ggml_backend_dev_memory(list->handles[i], &free_bytes, NULL);
        if (free_bytes > most_bytes) {
            best = i;
            most_bytes = free_bytes;
        }
    }
    return best;
}

static bool pick(const char *function, const struct llama_model_params *params, const gpus *list,
                 size_t *chosen) {
    if (params->split_mode == LLAMA_SPLIT_MODE_NONE) {
        *chosen = (size_t)params->main_gpu;
        return TL_REQUIRE(function, *chosen < list->count, "main_gpu is %d, and there are %d GPUs",
                          (int)params->main_gpu, (int)list->count);
    }
    int shares = 0;
    for (size_t i = 0; params->tensor_split && i < list->count; i++) {
        if (params->tensor_split[i] > 0) {
            *chosen = i;
            shares++;
        }
    }
    if (!shares && list->count > 1) {
        *chosen = roomiest(list);
        TL_WARN(function, "split_mode: tare runs a model on one GPU, and takes %s of these %d",
                list->devices[*chosen].name, (int)list->count);
    }
    return TL_REQUIRE(function, shares <= 1,
                      "tensor_split names %d GPUs, and tare runs a model on one", shares);
}

bool tl_placement_choose(const char *function, const struct llama_model_params *params,
                         tl_placement *placement) {
    bool is_single = params->split_mode == LLAMA_SPLIT_MODE_NONE;
    *placement = (tl_placement){"CPU", 0};
    if (params->vocab_only || !params->n_gpu_layers || (is_single && params->main_gpu < 0))
        return true;

    /* Left to choose, tare opens no driver on a machine that shows no GPU. */
    int32_t layers = params->n_gpu_layers < 0 ? INT32_MAX : params->n_gpu_layers;
    if (!params->devices && !is_single && !params->tensor_split && tl_registry_is_untouched()) {
        *placement = (tl_placement){"", layers};
        return true;
    }
    gpus list = {.count = 0};
    size_t chosen = 0;
    if (!gather(function, params->devices, &list) ||
        (list.count && !pick(function, params, &list, &chosen)))
        return false;
    if (list.count) {
        memcpy(placement->device, list.devices[chosen].tare_name, sizeof placement->device);
        placement->gpu_layers = layers;
    }
    return true;
}
