/* Buffers. Each has an allocation to itself, as the layer above asks for few and large ones. */
#include <string.h>

#include "backend/vulkan/vulkan.h"

#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

typedef struct handles {
    VkBuffer buffer;
    VkDeviceMemory memory;
} handles;

_Static_assert(sizeof(handles) == sizeof(((tr_gpu_buffer *)NULL)->native), "a buffer holds these");

static handles handles_of(const tr_gpu_buffer *buffer) {
    handles h;
    memcpy(&h, buffer->native, sizeof h);
    return h;
}

VkBuffer tr_vulkan_buffer_of(const tr_gpu_buffer *buffer) {
    return handles_of(buffer).buffer;
}

/* Below zero if the type will not do. The small part of a card that the host can see is kept out
 * of, from both sides. */
static int merit_of(const tr_vulkan *v, tr_memory_kind kind, VkMemoryType type) {
    const VkFlags shared =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const VkFlags ordinary =
        shared | VK_MEMORY_PROPERTY_HOST_CACHED_BIT | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VkFlags flags = type.propertyFlags;
    bool is_local = flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (flags & ~ordinary)
        return -1;
    if (kind == TR_DEVICE_MEMORY)
        return is_local ? 2 * (type.heapIndex == v->adapter->heap) + !(flags & shared) : -1;
    if ((flags & shared) != shared)
        return -1;
    return 2 * !!(flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) + !is_local;
}

static bool choose_type(const tr_vulkan *v, tr_memory_kind kind, uint32_t allowed, uint32_t *chosen,
                        tare_error *err) {
    const VkPhysicalDeviceMemoryProperties *all = &v->adapter->memory;
    int best = -1;
    for (uint32_t i = 0; i < all->memoryTypeCount; i++) {
        int merit = allowed >> i & 1 ? merit_of(v, kind, all->memoryTypes[i]) : -1;
        if (merit > best) {
            best = merit;
            *chosen = i;
        }
    }
    return best >= 0 || TR_FAIL(err, TARE_ERROR_DEVICE, "the GPU has no memory of the kind needed");
}

static bool create_buffer(tr_vulkan *v, const tr_gpu_buffer *buffer, handles *h, tare_error *err) {
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = buffer->bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        .sharingMode = v->families[0] == v->families[1] ? VK_SHARING_MODE_EXCLUSIVE
                                                        : VK_SHARING_MODE_CONCURRENT,
        .queueFamilyIndexCount = 2,
        .pQueueFamilyIndices = v->families};
    VkExternalMemoryBufferCreateInfo external = {.handleTypes = HOST_POINTER};
    if (buffer->kind == TR_IMPORTED_MEMORY)
        TR_CHAIN(&info, external, EXTERNAL_MEMORY_BUFFER_CREATE_INFO);
    VkBuffer created;
    if (!TR_VULKAN(v, err, CreateBuffer, &info, NULL, &created))
        return false;
    h->buffer = created;
    return true;
}

static bool allocate(tr_vulkan *v, const tr_gpu_buffer *buffer, handles *h, tare_error *err) {
    VkMemoryRequirements needs;
    v->GetBufferMemoryRequirements(v->device, h->buffer, &needs);
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .allocationSize = needs.size};
    VkMemoryAllocateFlagsInfo flags = {.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkImportMemoryHostPointerInfoEXT import = {.handleType = HOST_POINTER,
                                               .pHostPointer = buffer->host};
    TR_CHAIN(&info, flags, MEMORY_ALLOCATE_FLAGS_INFO);
    if (buffer->kind == TR_IMPORTED_MEMORY) {
        VkMemoryHostPointerPropertiesEXT pointer = {
            .sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
        if (!TR_VULKAN(v, err, GetMemoryHostPointerPropertiesEXT, HOST_POINTER, buffer->host,
                       &pointer))
            return false;
        needs.memoryTypeBits &= needs.size == buffer->bytes ? pointer.memoryTypeBits : 0;
        TR_CHAIN(&info, import, IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
    }
    VkDeviceMemory memory;
    if (!choose_type(v, buffer->kind, needs.memoryTypeBits, &info.memoryTypeIndex, err) ||
        !TR_VULKAN(v, err, AllocateMemory, &info, NULL, &memory))
        return false;
    h->memory = memory;
    return TR_VULKAN(v, err, BindBufferMemory, h->buffer, memory, 0);
}

bool tr_vulkan_open_buffer(tr_gpu *gpu, tr_gpu_buffer *buffer, tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    handles h = {VK_NULL_HANDLE, VK_NULL_HANDLE};
    void *host = buffer->host;
    bool ok = (atomic_fetch_add(&v->allocations, 1) < v->adapter->most_allocations ||
               TR_FAIL(err, TARE_ERROR_MEMORY, "the GPU allows only %u allocations",
                       (unsigned)v->adapter->most_allocations)) &&
              create_buffer(v, buffer, &h, err) && allocate(v, buffer, &h, err) &&
              (buffer->kind != TR_HOST_MEMORY ||
               TR_VULKAN(v, err, MapMemory, h.memory, 0, VK_WHOLE_SIZE, 0, &host));
    memcpy(buffer->native, &h, sizeof h);
    if (!ok) {
        tr_vulkan_close_buffer(gpu, buffer);
        return false;
    }
    buffer->host = host;
    buffer->address = v->GetBufferDeviceAddress(
        v->device, &(VkBufferDeviceAddressInfo){
                       .sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = h.buffer});
    return true;
}

void tr_vulkan_close_buffer(tr_gpu *gpu, tr_gpu_buffer *buffer) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    handles h = handles_of(buffer);
    v->DestroyBuffer(v->device, h.buffer, NULL);
    v->FreeMemory(v->device, h.memory, NULL);
    atomic_fetch_sub(&v->allocations, 1);
}
