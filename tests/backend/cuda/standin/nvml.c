/* NVML, with the types and results of nvml.h. */
#include <stdio.h>
#include <unistd.h>

#include "standin.h"

enum { NVML_SUCCESS, NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE, NVML_DRIVER_NOT_LOADED = 9 };

typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;

typedef struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
} nvml_process;

EXPORTED int nvmlInit_v2(void);
EXPORTED int nvmlShutdown(void);
EXPORTED int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device);
EXPORTED int nvmlDeviceGetMemoryInfo(void *device, nvml_memory *memory);
EXPORTED int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count,
                                                     nvml_process *processes);

static object *lock_if_started(void) {
    lock();
    object *each = objects;
    while (each && each->kind != KIND_nvml)
        each = each->next;
    if (!each)
        complain("NVML is used without having been started");
    return each;
}

static uint64_t bytes_on(const void *device) {
    lock_if_started();
    if ((handle)device - 1 >= (handle)device_count())
        complain("%p is not a device of NVML's", device);
    uint64_t bytes = used_bytes((int)(handle)device - 1);
    unlock();
    return bytes;
}

int nvmlInit_v2(void) {
    lock();
    bool starts = !settings.no_nvml && object_add(KIND_nvml);
    unlock();
    return starts ? NVML_SUCCESS : NVML_DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) {
    object_remove(lock_if_started());
    unlock();
    return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
    lock_if_started();
    unsigned bus = (unsigned)device_count();
    for (char known[32]; bus > 0; bus--) {
        snprintf(known, sizeof known, BUS_ID_FORMAT, bus);
        if (strcmp(id, known) == 0)
            break;
    }
    unlock();
    *device = (void *)(handle)bus;
    return bus ? NVML_SUCCESS : NVML_NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(void *device, nvml_memory *memory) {
    uint64_t used = bytes_on(device), total = total_bytes();
    *memory = (nvml_memory){total, used < total ? total - used : 0, used};
    return NVML_SUCCESS;
}

/* A process is listed while it has a context. */
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count,
                                            nvml_process *processes) {
    const nvml_process both[] = {{(unsigned)getppid(), 1, ~0u, ~0u},
                                 {(unsigned)getpid(), bytes_on(device), ~0u, ~0u}};
    const nvml_process *listed = settings.neighbour ? both : both + 1;
    unsigned room = *count;
    *count = (settings.neighbour != 0) + (both[1].used_bytes != 0);
    if (room < *count)
        return NVML_INSUFFICIENT_SIZE;
    memcpy(processes, listed, *count * sizeof listed[0]);
    return NVML_SUCCESS;
}
