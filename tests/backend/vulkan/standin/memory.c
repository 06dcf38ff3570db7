/* Memory and buffers. */
#include "standin.h"

typedef struct allocation {
    uint64_t size;
    _Atomic uint64_t *total, *heap_total; /* the second is NULL for an import */
    bool can_map;
} allocation;

static const gpu *gpu_of(VkDevice device) {
    return ((device_state *)object_find(KIND_VkDevice, device))->gpu;
}

/* Which of a device's types will do, if the real ones in `bits` will. */
static uint32_t types_for(const gpu *g, uint32_t bits, VkMemoryPropertyFlags needed) {
    if (!g->is_dressed)
        return bits;
    VkPhysicalDeviceMemoryProperties memory;
    describe_memory(g, &memory);
    uint32_t types = 0;
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
        if ((bits & 1) && (memory.memoryTypes[i].propertyFlags & needed) == needed)
            types |= 1u << i;
    return types;
}

static void fill(VkDevice device, VkDeviceMemory memory, uint64_t size, int byte) {
    void *start;
    if (real.vkMapMemory(device, memory, 0, size, 0, &start) != VK_SUCCESS)
        complain("this memory cannot be filled");
    memset(start, byte, size);
    real.vkUnmapMemory(device, memory);
}

static void check_limits(const device_state *state, uint64_t size) {
    if (settings.allocation && size > settings.allocation)
        complain("an allocation of %llu bytes is past the limit", (unsigned long long)size);
    if (settings.allocations && state->allocations >= settings.allocations)
        complain("there are more allocations than the limit");
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                          const VkAllocationCallbacks *host, VkDeviceMemory *out) {
    ENTER_OR_FAIL(vkAllocateMemory);
    device_state *state = object_find(KIND_VkDevice, device);
    VkPhysicalDeviceMemoryProperties memory;
    describe_memory(state->gpu, &memory);
    if (info->memoryTypeIndex >= memory.memoryTypeCount)
        complain("there is no memory type %u", info->memoryTypeIndex);
    VkMemoryType type = memory.memoryTypes[info->memoryTypeIndex];
    uint64_t size = info->allocationSize;
    check_limits(state, size);

    bool imports = find_in_chain(info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
    bool is_local = !imports && (type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    _Atomic uint64_t *heap_total = imports ? NULL : &state->gpu->used_bytes[type.heapIndex];
    if (imports ? settings.refuse_imports
                : is_local && settings.cap && *heap_total + size > settings.cap) {
        counts.failures++;
        return imports ? VK_ERROR_INVALID_EXTERNAL_HANDLE : VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    VkMemoryAllocateInfo plain = *info;
    plain.memoryTypeIndex = state->gpu->is_dressed ? 0 : info->memoryTypeIndex;
    VkResult result = real.vkAllocateMemory(device, &plain, host, out);
    if (result != VK_SUCCESS)
        return result;
    /* With no kernels, results are whatever the memory held, which must not depend on the heap. */
    if ((settings.poison || item_is(settings.broken, "anything")) && !imports)
        fill(device, *out, size, settings.poison ? 0xff : 0);
    allocation *a = object_add(KIND_VkDeviceMemory, *out, device, sizeof *a);
    *a = (allocation){size, is_local ? &counts.device_bytes : &counts.host_bytes, heap_total,
                      type.propertyFlags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT};
    if (imports)
        a->total = &counts.imported_bytes;
    else
        *heap_total += size;
    *a->total += size;
    state->allocations++;
    if (counts.device_bytes > counts.peak_device_bytes)
        counts.peak_device_bytes = counts.device_bytes;
    return result;
}

void vkFreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *host) {
    ENTER(vkFreeMemory);
    if (!memory)
        return;
    const allocation *a = object_find(KIND_VkDeviceMemory, memory);
    *a->total -= a->size;
    if (a->heap_total)
        *a->heap_total -= a->size;
    ((device_state *)object_find(KIND_VkDevice, device))->allocations--;
    object_remove(KIND_VkDeviceMemory, memory);
    real.vkFreeMemory(device, memory, host);
}

VkResult vkMapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                     VkMemoryMapFlags flags, void **out) {
    ENTER_OR_FAIL(vkMapMemory);
    if (!((allocation *)object_find(KIND_VkDeviceMemory, memory))->can_map)
        complain("memory that the host cannot see was mapped");
    return real.vkMapMemory(device, memory, offset, size, flags, out);
}

void vkUnmapMemory(VkDevice device, VkDeviceMemory memory) {
    ENTER(vkUnmapMemory);
    real.vkUnmapMemory(device, memory);
}

VkResult vkGetMemoryHostPointerPropertiesEXT(VkDevice device,
                                             VkExternalMemoryHandleTypeFlagBits type,
                                             const void *start,
                                             VkMemoryHostPointerPropertiesEXT *out) {
    ENTER_OR_FAIL(vkGetMemoryHostPointerPropertiesEXT);
    VkResult result = real.vkGetMemoryHostPointerPropertiesEXT(device, type, start, out);
    out->memoryTypeBits =
        types_for(gpu_of(device), out->memoryTypeBits, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT);
    return result;
}

VkResult vkCreateBuffer(VkDevice device, const VkBufferCreateInfo *info,
                        const VkAllocationCallbacks *host, VkBuffer *out) {
    ENTER_OR_FAIL(vkCreateBuffer);
    VkBufferCreateInfo plain = *info;
    if (settings.transfer_queue)
        plain.sharingMode = VK_SHARING_MODE_EXCLUSIVE;
    VkResult result = real.vkCreateBuffer(device, &plain, host, out);
    if (result == VK_SUCCESS)
        object_add(KIND_VkBuffer, *out, device, 0);
    return result;
}

void vkDestroyBuffer(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyBuffer);
    object_remove(KIND_VkBuffer, buffer);
    real.vkDestroyBuffer(device, buffer, host);
}

void vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *out) {
    ENTER(vkGetBufferMemoryRequirements);
    real.vkGetBufferMemoryRequirements(device, buffer, out);
    out->memoryTypeBits = types_for(gpu_of(device), out->memoryTypeBits, 0);
}

VkResult vkBindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory,
                            VkDeviceSize offset) {
    ENTER_OR_FAIL(vkBindBufferMemory);
    return real.vkBindBufferMemory(device, buffer, memory, offset);
}

VkDeviceAddress vkGetBufferDeviceAddress(VkDevice device, const VkBufferDeviceAddressInfo *info) {
    ENTER(vkGetBufferDeviceAddress);
    return real.vkGetBufferDeviceAddress(device, info);
}
