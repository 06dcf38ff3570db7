/* The Vulkan interface. The loader is opened at run time, and every function is reached through the
 * instance or device that it belongs to. */
#ifndef TR_BACKEND_VULKAN_VULKAN_H
#define TR_BACKEND_VULKAN_VULKAN_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "backend/gpu/gpu.h"
#include "backend/vulkan/spirv.h"
#include "base/error.h"
#include "base/library.h"

/* clang-format off */
#define TR_INSTANCE_FUNCTIONS(X)                                                                   \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)           \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)   \
    X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceQueueFamilyProperties)                \
    X(CreateDevice) X(GetDeviceProcAddr)

#define TR_DEVICE_FUNCTIONS(X)                                                                     \
    X(DestroyDevice) X(DeviceWaitIdle) X(GetDeviceQueue) X(QueueSubmit)                            \
    X(AllocateMemory) X(FreeMemory) X(MapMemory) X(CreateBuffer) X(DestroyBuffer)                  \
    X(GetBufferMemoryRequirements) X(BindBufferMemory) X(GetBufferDeviceAddress)                   \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)  \
    X(CreateComputePipelines) X(DestroyPipeline)                                                   \
    X(CreateCommandPool) X(DestroyCommandPool) X(ResetCommandPool) X(AllocateCommandBuffers)       \
    X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdBindPipeline) X(CmdPushConstants)               \
    X(CmdDispatch) X(CmdCopyBuffer) X(CmdUpdateBuffer) X(CmdPipelineBarrier)                       \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(WaitForFences)                                 \
    X(CreateSemaphore) X(DestroySemaphore)
/* clang-format on */

#define TR_DECLARE_FUNCTION(name) PFN_vk##name name;

#define TR_MAX_ADAPTERS 16
#define TR_MAX_PIPELINES 1024

/* Older headers lack these names. */
#define TR_COOPERATIVE_EXTENSION "VK_KHR_cooperative_matrix"
#define TR_PORTABILITY_EXTENSION "VK_KHR_portability_subset"

/* Gives a struct its type, and puts it at the front of another's chain. */
#define TR_CHAIN(head, link, type)                                                                 \
    ((link).sType = VK_STRUCTURE_TYPE_##type, (link).pNext = (void *)(head)->pNext,                \
     (head)->pNext = &(link))

/* A physical device, and what tare can use of it. */
typedef struct tr_adapter {
    VkPhysicalDevice physical;
    tare_device about; /* but for what is in use */
    _Atomic uint64_t held_bytes;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t heap; /* the largest of its own */
    uint32_t compute_family, transfer_family;
    uint32_t most_grid[3], most_allocations;
    uint64_t most_buffer_bytes, import_alignment;
    uint32_t matrix_shape[3]; /* M, N and K */
    bool has_budget, is_portability_subset;
} tr_adapter;

struct tr_driver {
    tr_region memory;
    uint64_t process_id;
    tr_library *library;
    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    TR_INSTANCE_FUNCTIONS(TR_DECLARE_FUNCTION)
    tr_adapter adapters[TR_MAX_ADAPTERS];
    size_t adapter_count;
};

typedef struct tr_vulkan {
    tr_gpu gpu;
    tr_region memory;
    const tr_adapter *adapter;
    VkDevice device;
    TR_DEVICE_FUNCTIONS(TR_DECLARE_FUNCTION)
    TR_DECLARE_FUNCTION(GetMemoryHostPointerPropertiesEXT)
    _Atomic uint32_t allocations;

    tr_mutex queue_lock;  /* for both */
    uint32_t families[2]; /* of the kernels, and of uploads; they may be the same */
    VkQueue queues[2];

    tr_mutex pipeline_lock;
    VkPipelineLayout layout;
    size_t pipeline_count;
    struct tr_pipeline {
        tr_variant variant;
        VkPipeline handle;
    } pipelines[TR_MAX_PIPELINES];
} tr_vulkan;

/* Gives true for success. Otherwise it names the call and the cause. `v` may be NULL. */
bool tr_vulkan_check(tr_vulkan *v, VkResult result, const char *call, tare_error *err);
#define TR_VULKAN(v, err, name, ...)                                                               \
    tr_vulkan_check(v, (v)->name((v)->device, __VA_ARGS__), "vk" #name, err)

/* adapter.c. A device that is unfit is no error, but has a `problem`. */
bool tr_adapter_survey(const tr_driver *driver, VkPhysicalDevice physical, size_t index,
                       tr_adapter *adapter, tare_error *err);
bool tr_vulkan_describe(tr_driver *driver, size_t index, tare_device *out);

/* device.c */
tr_device *tr_vulkan_open(tr_driver *driver, size_t index, tr_account *account,
                          const tr_device_options *options, tare_error *err);
void tr_vulkan_close(tr_device *device);

/* memory.c */
bool tr_vulkan_open_buffer(tr_gpu *gpu, tr_gpu_buffer *buffer, tare_error *err);
void tr_vulkan_close_buffer(tr_gpu *gpu, tr_gpu_buffer *buffer);
VkBuffer tr_vulkan_buffer_of(const tr_gpu_buffer *buffer);

/* pipelines.c. Compiles it on first use, and keeps it until the device closes. */
bool tr_vulkan_pipeline(tr_vulkan *v, tr_variant variant, VkPipeline *pipeline, tare_error *err);

/* tape.c */
const tr_gpu_interface *tr_vulkan_interface(void);

#endif
