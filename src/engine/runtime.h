/* A runtime: the root of the tree, its devices, and the memory promised to its objects. */
#ifndef TR_ENGINE_RUNTIME_H
#define TR_ENGINE_RUNTIME_H

#include "backend/registry.h"
#include "engine/object.h"

struct tare_runtime {
    tr_object object;
    tr_tree tree;
    tr_registry registry;
    _Atomic uint64_t promised_bytes; /* private memory that its objects hold or may yet take */
};

/* The private memory that a new object could have in all, given that it already `holds` some. */
uint64_t tr_runtime_available(const tare_runtime *runtime, uint64_t holds);

/* What is free of a GPU's memory, as just described, and not promised. */
uint64_t tr_device_available(const tr_device *gpu, const tare_device *about);

#endif
