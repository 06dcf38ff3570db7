/* Device and pinned memory. Both are the host's, between pages that may not be touched. */
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

#define GUARD_BYTES ((size_t)1 << 20)
#define GRAIN 256 /* all the alignment that cudaMalloc promises */
#define HOST_FLAGS 7u

uint64_t used_bytes(int device) {
    uint64_t bytes = 0;
    for (const object *each = objects; each; each = each->next)
        if (each->kind != KIND_pinned && each->device == device)
            bytes += each->bytes;
    return bytes;
}

object *memory_holding(kind type, const void *start, size_t bytes) {
    for (object *each = objects; each; each = each->next) {
        uintptr_t offset = (uintptr_t)start - (uintptr_t)each->start;
        if (each->kind == type && offset < each->bytes && bytes <= each->bytes - offset)
            return each;
    }
    return NULL;
}

static size_t whole(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* Memory ends where the second guard begins, so this many bytes lie before it. */
static size_t lead_bytes(size_t bytes) {
    return GUARD_BYTES + whole(bytes, GUARD_BYTES) - whole(bytes, GRAIN);
}

static size_t mapping_bytes(size_t bytes) {
    return whole(bytes, GUARD_BYTES) + 2 * GUARD_BYTES;
}

static void unmap(object *memory) {
    munmap(memory->start - lead_bytes(memory->bytes), mapping_bytes(memory->bytes));
}

static void *allocate(kind type, size_t bytes) {
    if (!bytes)
        complain("it is asked for no bytes");
    uint8_t *mapping = mmap(NULL, mapping_bytes(bytes), PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = lead_bytes(bytes);
    if (mapping == MAP_FAILED ||
        mprotect(mapping + lead / page * page, whole(bytes, page), PROT_READ | PROT_WRITE))
        complain("the host has no %zu bytes", bytes);
    object *memory = object_add(type);
    memory->start = mapping + lead;
    memory->bytes = bytes;
    memory->release = unmap;
    return settings.hollow ? memory->start : memset(memory->start, POISON, bytes);
}

static tr_cu_result release(kind type, const void *start) {
    const object *memory = memory_holding(type, start, 1);
    if (!memory || memory->start != start)
        complain("%p is not the start of live memory of this kind", start);
    object_remove(object_use(type, (void *)memory->handle));
    return TR_CU_SUCCESS;
}

tr_cu_result do_MemGetInfo(size_t *free_bytes, size_t *total) {
    uint64_t used = used_bytes(current_device());
    *total = total_bytes();
    *free_bytes = used < *total ? *total - used : 0;
    return TR_CU_SUCCESS;
}

tr_cu_result do_MemAlloc(tr_cu_address *address, size_t bytes) {
    if (used_bytes(current_device()) + bytes > total_bytes())
        return TR_CU_OUT_OF_MEMORY;
    *address = (uintptr_t)allocate(KIND_allocations, bytes);
    return TR_CU_SUCCESS;
}

tr_cu_result do_MemFree(tr_cu_address address) {
    return release(KIND_allocations, (void *)(uintptr_t)address);
}

tr_cu_result do_MemHostAlloc(void **start, size_t bytes, unsigned flags) {
    if (flags & ~HOST_FLAGS)
        complain("%#x are not flags of pinned memory", flags);
    *start = allocate(KIND_pinned, bytes);
    return TR_CU_SUCCESS;
}

tr_cu_result do_MemFreeHost(void *start) {
    return release(KIND_pinned, start);
}

tr_cu_result do_MemHostGetDevicePointer(tr_cu_address *address, void *start, unsigned flags) {
    const object *memory = memory_holding(KIND_pinned, start, 1);
    if (!memory || flags)
        complain("it needs pinned memory, and no flags");
    object_use(KIND_pinned, (void *)memory->handle);
    *address = (uintptr_t)start;
    return TR_CU_SUCCESS;
}
