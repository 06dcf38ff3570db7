#include "registry.h"

static const struct {
    const char *name, *tare_name, *tare_prefix, *file_name;
} kinds[TL_BACKEND_COUNT] = {{"CUDA", "cuda", "CUDA", "ggml-cuda"},
                             {"ROCm", "hip", "HIP", "ggml-hip"},
                             {"Vulkan", "vulkan", "Vulkan", "ggml-vulkan"},
                             {"CPU", "cpu", "CPU", "ggml-cpu"}};

/* One hold of the lock, and what is to be logged once it has ended. */
typedef struct visit {
    tl_state *state;
    tare_error errors[TL_BACKEND_COUNT];
} visit;

static bool is_same_name(const char *a, const char *b) {
    for (; *a && (*a | 0x20) == (*b | 0x20) && *b; a++)
        b++;
    return !*a && !*b;
}

/* ---- Opening drivers, with the lock held ---- */

static bool open_driver(tl_state *state, tl_backend backend, tare_error *err) {
    if (!state->runtime)
        state->runtime = tare_runtime_open(NULL, err);
    return state->runtime &&
           tare_backend_load(state->runtime, kinds[backend].tare_name, NULL, err) == TARE_OK;
}

/* Finds the back end's device of that number, as tare and the driver count them. */
static bool describe(tl_state *state, tl_backend backend, size_t number, tare_device *about) {
    const char *prefix = kinds[backend].tare_prefix;
    *about = (tare_device)TARE_DEVICE_INIT;
    for (size_t i = 0; tare_runtime_device(state->runtime, i, about, NULL) == TARE_OK; i++)
        if (strncmp(about->name, prefix, strlen(prefix)) == 0 && number-- == 0)
            return true;
    return false;
}

static void list_device(tl_state *state, tl_backend backend, const tare_device *about) {
    ggml_backend_reg_t reg = &state->backends[backend];
    if (reg->device_count == TL_MAX_DEVICES)
        return;
    struct ggml_backend_device device = {"CPU", .type = GGML_BACKEND_DEVICE_TYPE_CPU, .reg = reg};
    if (backend != TL_CPU) {
        snprintf(device.name, sizeof device.name, "%.8s%u", kinds[backend].name,
                 (unsigned)(reg->device_count % TL_MAX_DEVICES));
        device.type = about->kind == TARE_DEVICE_INTEGRATED ? GGML_BACKEND_DEVICE_TYPE_IGPU
                                                            : GGML_BACKEND_DEVICE_TYPE_GPU;
    }
    memcpy(device.tare_name, about->name, sizeof device.tare_name);
    memcpy(device.description, about->description, sizeof device.description);

    /* Another thread may be reading a name that it was given before the list was forgotten. */
    ggml_backend_dev_t slot = &reg->devices[reg->device_count++];
    if (strcmp(slot->tare_name, device.tare_name) != 0 ||
        strcmp(slot->description, device.description) != 0)
        *slot = device;
}

/* The numbers are parted by commas or spaces, and anything else ends them. */
static bool list_visible(tl_state *state, const char *numbers, tare_error *err) {
    for (char *end;; numbers = end) {
        numbers += strspn(numbers, ", ");
        unsigned long number = strtoul(numbers, &end, 10);
        tare_device about;
        if (end == numbers)
            return true;
        if (!describe(state, TL_VULKAN, number, &about)) {
            err->status = TARE_ERROR_ARGUMENT;
            snprintf(err->message, sizeof err->message,
                     TL_VISIBLE_VARIABLE " names the device %lu, which Vulkan does not have",
                     number);
            return false;
        }
        list_device(state, TL_VULKAN, &about);
    }
}

static bool list_devices(tl_state *state, tl_backend backend, tare_error *err) {
    const char *visible = backend == TL_VULKAN ? getenv(TL_VISIBLE_VARIABLE) : NULL;
    if (visible)
        return list_visible(state, visible, err);
    tare_device about;
    for (size_t number = 0; describe(state, backend, number, &about); number++)
        if (about.kind != TARE_DEVICE_SOFTWARE && !about.problem[0])
            list_device(state, backend, &about);
    return true;
}

static void take_off_list(tl_state *state, tl_backend backend) {
    state->backends[backend].standing = TL_ABSENT;
    state->backends[backend].device_count = 0;
    if (state->runtime)
        tare_backend_unload(state->runtime, kinds[backend].tare_name, NULL);
}

static bool try_backend(tl_state *state, tl_backend backend, tare_error *err) {
    bool ok = open_driver(state, backend, err) && list_devices(state, backend, err);
    if (ok)
        state->backends[backend].standing = TL_LISTED;
    else
        take_off_list(state, backend);
    return ok;
}

static size_t count_standing(const tl_state *state, tl_standing standing) {
    size_t count = 0;
    for (size_t i = 0; i < TL_BACKEND_COUNT; i++)
        count += state->backends[i].standing == standing;
    return count;
}

static void want_all(tl_state *state) {
    for (size_t i = 0; i < TL_BACKEND_COUNT; i++)
        if (state->backends[i].standing != TL_LISTED)
            state->backends[i].standing = TL_WANTED;
}

/* Takes the lock, and brings the list up to date. */
static tl_state *enter(visit *v) {
    *v = (visit){tl_state_lock(), {{0}}};
    if (count_standing(v->state, TL_UNDECIDED) == TL_BACKEND_COUNT)
        want_all(v->state);
    for (tl_backend i = 0; i < TL_BACKEND_COUNT; i++)
        if (v->state->backends[i].standing == TL_WANTED && try_backend(v->state, i, &v->errors[i]))
            v->errors[i].status = TARE_OK;
    return v->state;
}

static void leave(const visit *v) {
    tl_state_unlock(v->state);
    for (size_t i = 0; i < TL_BACKEND_COUNT; i++) {
        tare_status status = v->errors[i].status;
        bool is_usual = status == TARE_ERROR_DEVICE || status == TARE_ERROR_UNSUPPORTED;
        if (status != TARE_OK)
            tl_log(is_usual ? GGML_LOG_LEVEL_DEBUG : GGML_LOG_LEVEL_ERROR, "ggml_backend_load_all",
                   "%s is left out: %s", kinds[i].name, v->errors[i].message);
    }
}

/* TL_BACKEND_COUNT for anything that is not a back end's handle. */
static tl_backend backend_of(const tl_state *state, ggml_backend_reg_t reg) {
    tl_backend backend = 0;
    while (backend < TL_BACKEND_COUNT && reg != &state->backends[backend])
        backend++;
    return backend;
}

static ggml_backend_dev_t device_at(tl_state *state, size_t index) {
    for (size_t i = 0; i < TL_BACKEND_COUNT; index -= state->backends[i++].device_count)
        if (index < state->backends[i].device_count)
            return &state->backends[i].devices[index];
    return NULL;
}

static bool is_listed(tl_state *state, ggml_backend_dev_t device) {
    ggml_backend_dev_t other;
    for (size_t i = 0; (other = device_at(state, i)); i++)
        if (other == device)
            return true;
    return false;
}

/* ---- Beginning and ending ---- */

void llama_backend_init(void) {
    tl_state *state = tl_state_lock();
    state->is_begun = true;
    state->is_ended = false;
    if (!count_standing(state, TL_LISTED))
        want_all(state);
    tl_state_unlock(state);
}

void llama_backend_free(void) {
    tl_state *state = tl_state_lock();
    state->is_begun = false;
    state->is_ended = true;
    tl_state_settle(state);
    tl_state_unlock(state);
}

void ggml_backend_load_all(void) {
    tl_state *state = tl_state_lock();
    want_all(state);
    tl_state_unlock(state);
}

void ggml_backend_load_all_from_path(const char *folder) {
    (void)folder;
    ggml_backend_load_all();
}

static tl_backend backend_named_by(const char *path) {
    const char *file = path;
    for (; *path; path++)
        if (*path == '/' || *path == '\\')
            file = path + 1;
    tl_backend backend = 0;
    while (backend < TL_BACKEND_COUNT && !strstr(file, kinds[backend].file_name))
        backend++;
    return backend;
}

ggml_backend_reg_t ggml_backend_load(const char *path) {
    tl_backend backend = path ? backend_named_by(path) : TL_BACKEND_COUNT;
    if (!TL_REQUIRE(__func__, backend < TL_BACKEND_COUNT,
                    "'%s' is not named for ggml-cpu, ggml-vulkan, ggml-cuda or ggml-hip, and tare "
                    "loads no back end from a file",
                    path ? path : ""))
        return NULL;
    tare_error err = {0};
    tl_state *state = tl_state_lock();
    ggml_backend_reg_t reg = &state->backends[backend];
    if (state->backends[TL_CPU].standing == TL_UNDECIDED)
        state->backends[TL_CPU].standing = TL_WANTED;
    bool ok = reg->standing == TL_LISTED || try_backend(state, backend, &err);
    if (!ok && !count_standing(state, TL_LISTED))
        tl_state_settle(state);
    tl_state_unlock(state);
    return TL_REQUIRE(__func__, ok, "%s", err.message) ? reg : NULL;
}

void ggml_backend_unload(ggml_backend_reg_t reg) {
    tl_state *state = tl_state_lock();
    tl_backend backend = backend_of(state, reg);
    if (backend < TL_BACKEND_COUNT)
        take_off_list(state, backend);
    tl_state_settle(state);
    tl_state_unlock(state);
}

bool tl_registry_is_untouched(void) {
    tl_state *state = tl_state_lock();
    bool is_untouched = count_standing(state, TL_UNDECIDED) == TL_BACKEND_COUNT ||
                        count_standing(state, TL_WANTED) == TL_BACKEND_COUNT;
    tl_state_unlock(state);
    return is_untouched && !getenv(TL_VISIBLE_VARIABLE);
}

/* ---- Back ends ---- */

size_t ggml_backend_reg_count(void) {
    visit v;
    size_t count = count_standing(enter(&v), TL_LISTED);
    leave(&v);
    return count;
}

ggml_backend_reg_t ggml_backend_reg_get(size_t index) {
    visit v;
    tl_state *state = enter(&v);
    ggml_backend_reg_t reg = NULL;
    for (size_t i = 0; !reg && i < TL_BACKEND_COUNT; i++)
        if (state->backends[i].standing == TL_LISTED && index-- == 0)
            reg = &state->backends[i];
    leave(&v);
    return reg;
}

ggml_backend_reg_t ggml_backend_reg_by_name(const char *name) {
    ggml_backend_reg_t reg;
    for (size_t i = 0; name && (reg = ggml_backend_reg_get(i)); i++)
        if (is_same_name(ggml_backend_reg_name(reg), name))
            return reg;
    return NULL;
}

const char *ggml_backend_reg_name(ggml_backend_reg_t reg) {
    tl_state *state = tl_state_lock();
    tl_backend backend = backend_of(state, reg);
    tl_state_unlock(state);
    return backend < TL_BACKEND_COUNT ? kinds[backend].name : "";
}

size_t ggml_backend_reg_dev_count(ggml_backend_reg_t reg) {
    visit v;
    enter(&v);
    size_t count = reg ? reg->device_count : 0;
    leave(&v);
    return count;
}

ggml_backend_dev_t ggml_backend_reg_dev_get(ggml_backend_reg_t reg, size_t index) {
    return index < ggml_backend_reg_dev_count(reg) ? &reg->devices[index] : NULL;
}

/* ---- Devices ---- */

size_t llama_max_devices(void) {
    return TL_MAX_DEVICES;
}

ggml_backend_dev_t ggml_backend_dev_get(size_t index) {
    visit v;
    ggml_backend_dev_t device = device_at(enter(&v), index);
    leave(&v);
    return device;
}

size_t ggml_backend_dev_count(void) {
    size_t count = 0;
    while (ggml_backend_dev_get(count))
        count++;
    return count;
}

ggml_backend_dev_t ggml_backend_dev_by_name(const char *name) {
    ggml_backend_dev_t device;
    for (size_t i = 0; name && (device = ggml_backend_dev_get(i)); i++)
        if (is_same_name(device->name, name))
            return device;
    return NULL;
}

ggml_backend_dev_t ggml_backend_dev_by_type(enum ggml_backend_dev_type type) {
    ggml_backend_dev_t device;
    for (size_t i = 0; (device = ggml_backend_dev_get(i)); i++)
        if (device->type == type)
            return device;
    return NULL;
}

bool llama_supports_gpu_offload(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) ||
           ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
}

bool tl_device_read(ggml_backend_dev_t device, struct ggml_backend_device *copy) {
    visit v;
    bool ok = is_listed(enter(&v), device);
    if (ok)
        *copy = *device;
    leave(&v);
    return ok;
}

const char *ggml_backend_dev_name(ggml_backend_dev_t device) {
    return device ? device->name : "";
}

const char *ggml_backend_dev_description(ggml_backend_dev_t device) {
    return device ? device->description : "";
}

enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device) {
    return device ? device->type : GGML_BACKEND_DEVICE_TYPE_CPU;
}

ggml_backend_reg_t ggml_backend_dev_backend_reg(ggml_backend_dev_t device) {
    return device ? device->reg : NULL;
}

static bool describe_again(tl_state *state, ggml_backend_dev_t device, tare_device *about) {
    if (!is_listed(state, device))
        return false;
    tl_backend backend = backend_of(state, device->reg);
    if (backend == TL_BACKEND_COUNT || !open_driver(state, backend, NULL))
        return false;
    for (size_t number = 0; describe(state, backend, number, about); number++)
        if (strcmp(about->name, device->tare_name) == 0)
            return true;
    return false;
}

void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t *free_bytes, size_t *total_bytes) {
    visit v;
    tare_device about;
    bool ok = describe_again(enter(&v), device, &about);
    leave(&v);
    if (!ok)
        TL_ERROR(__func__, "the device '%s' is gone", ggml_backend_dev_name(device));
    if (free_bytes)
        *free_bytes = ok ? (size_t)about.free_bytes : 0;
    if (total_bytes)
        *total_bytes = ok ? (size_t)about.total_bytes : 0;
}

void ggml_backend_dev_get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    if (!props)
        return;
    *props = (struct ggml_backend_dev_props){.name = ggml_backend_dev_name(device),
                                             .description = ggml_backend_dev_description(device),
                                             .type = ggml_backend_dev_type(device),
                                             .caps.mmap_support = true};
    ggml_backend_dev_memory(device, &props->memory_free, &props->memory_total);
}
