/* A runtime: the root of the tree, its devices, and the memory promised to its objects. */
#ifndef TR_ENGINE_RUNTIME_H
#define TR_ENGINE_RUNTIME_H

#include "backend/backend.h"
#include "engine/object.h"

/* A device is open only while something uses it. */
typedef struct tr_device_slot {
    const tr_backend *backend;
    tr_device_options options;
    tr_mutex lock;
    tr_device *device;
    size_t users;
} tr_device_slot;

struct tare_runtime {
    tr_object object;
    tr_tree tree;
    tr_device_slot cpu;
    _Atomic uint64_t promised_bytes; /* private memory that its objects hold or may yet take */
};

tr_device *tr_device_acquire(tare_runtime *runtime, tr_device_slot *slot, tare_error *err);
void tr_device_release(tare_runtime *runtime, tr_device_slot *slot);

/* The private memory that a new object could have in all, given that it already `holds` some. */
uint64_t tr_runtime_available(const tare_runtime *runtime, uint64_t holds);

#endif
