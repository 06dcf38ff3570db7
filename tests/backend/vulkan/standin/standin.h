/* What the stand-in's files share. Each defines Vulkan functions under their own names, hidden. */
#ifndef TESTS_STANDIN_STANDIN_H
#define TESTS_STANDIN_STANDIN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#include "controls.h"

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_GPUS 17 /* one more than tare lists */

/* ---- loader.c ---- */

#ifdef VK_KHR_cooperative_matrix
#define NEWER_FUNCTIONS(X) X(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)
#else
#define NEWER_FUNCTIONS(X)
#endif

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(vkEnumerateInstanceVersion) X(vkEnumerateInstanceExtensionProperties) X(vkCreateInstance)    \
    X(vkDestroyInstance) X(vkEnumeratePhysicalDevices) X(vkGetPhysicalDeviceProperties)            \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2)                              \
    X(vkGetPhysicalDeviceMemoryProperties) X(vkGetPhysicalDeviceMemoryProperties2)                 \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkEnumerateDeviceExtensionProperties)            \
    X(vkCreateDevice) X(vkDestroyDevice) X(vkGetDeviceProcAddr) X(vkGetDeviceQueue)                \
    X(vkQueueSubmit) X(vkQueueWaitIdle) X(vkDeviceWaitIdle) X(vkWaitForFences) X(vkGetFenceStatus) \
    X(vkCreateFence) X(vkDestroyFence) X(vkResetFences) X(vkCreateSemaphore) X(vkDestroySemaphore) \
    X(vkAllocateMemory) X(vkFreeMemory) X(vkMapMemory) X(vkUnmapMemory)                            \
    X(vkGetMemoryHostPointerPropertiesEXT) X(vkCreateBuffer) X(vkDestroyBuffer)                    \
    X(vkGetBufferMemoryRequirements) X(vkBindBufferMemory) X(vkGetBufferDeviceAddress)             \
    X(vkCreateShaderModule) X(vkDestroyShaderModule) X(vkCreatePipelineLayout)                     \
    X(vkDestroyPipelineLayout) X(vkCreateComputePipelines) X(vkDestroyPipeline)                    \
    X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkResetCommandPool)                           \
    X(vkAllocateCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkCmdBindPipeline) \
    X(vkCmdPushConstants) X(vkCmdDispatch) X(vkCmdCopyBuffer) X(vkCmdUpdateBuffer)                 \
    X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) NEWER_FUNCTIONS(X)
/* clang-format on */

#define AS_NUMBER(name) CALL_##name,
#define AS_POINTER(name) PFN_##name name;
typedef enum function { FUNCTIONS(AS_NUMBER) FUNCTION_COUNT } function;

extern struct real_functions { FUNCTIONS(AS_POINTER) } real;
extern const char *const function_names[FUNCTION_COUNT];

_Noreturn void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and never NULL. `from` may be. */
void *copy_of(const void *from, size_t size);

/* The struct of this type in a pNext chain, or NULL. */
void *find_in_chain(const void *chain, VkStructureType type);

/* ---- controls.c ---- */

#define MAX_TEXT_BYTES 1024

extern struct settings {
    char kind[MAX_TEXT_BYTES], heap[MAX_TEXT_BYTES], hide[MAX_TEXT_BYTES], broken[MAX_TEXT_BYTES];
    char report[MAX_TEXT_BYTES], dump[MAX_TEXT_BYTES];
    uint64_t budget, api_minor, workgroups, allocation, allocations, transfer_queue, driver_id;
    uint64_t keep_failing, cap, residue, refuse_imports, reverse, drop_barriers, late, poison;
    uint64_t refuse_broken;
    uint64_t fail, lose; /* the numbers that those calls will have */
} settings;

extern struct counts {
    _Atomic uint64_t calls[FUNCTION_COUNT], all_calls, results, failures, transfer_submissions;
    _Atomic uint64_t device_bytes, host_bytes, imported_bytes, peak_device_bytes;
} counts;

void count_call(function called);

/* Counts a call that gives a VkResult, and gives the one that it is to fail with. */
VkResult fault_in(function called);

/* Every function begins with one of these. */
#define ENTER(name) count_call(CALL_##name)
#define ENTER_OR_FAIL(name)                                                                        \
    do {                                                                                           \
        VkResult fault = fault_in(CALL_##name);                                                    \
        if (fault != VK_SUCCESS)                                                                   \
            return fault;                                                                          \
    } while (0)

/* Where an item of a list begins, or NULL past the last. */
const char *list_item(const char *list, size_t index);
bool item_is(const char *item, const char *name);
bool is_hidden(const char *name);
uint64_t number_in(const char *text);
void write_report(void);

/* ---- objects.c ---- */

/* clang-format off */
#define KINDS(X)                                                                                   \
    X(VkInstance) X(VkDevice) X(VkDeviceMemory) X(VkBuffer) X(VkFence) X(VkSemaphore)              \
    X(VkShaderModule) X(VkPipelineLayout) X(VkPipeline) X(VkCommandPool) X(VkCommandBuffer)
/* clang-format on */

#define AS_KIND(name) KIND_##name,
typedef enum kind { KINDS(AS_KIND) KIND_COUNT } kind;

extern const char *const kind_names[KIND_COUNT];
extern _Atomic uint64_t live_objects[KIND_COUNT];

/* Records a new object, and returns `extra_bytes` of zeros that last as long as it. */
void *object_add(kind type, const void *handle, const void *owner, size_t extra_bytes);
void *object_find(kind type, const void *handle);

/* The object must own no other. Accepts a null handle. */
void object_remove(kind type, const void *handle);
void objects_remove_owned(const void *owner);

/* ---- physical.c ---- */

/* What the caller has as a VkPhysicalDevice. */
typedef struct gpu {
    VkInstance instance;
    VkPhysicalDevice real;
    VkPhysicalDeviceType type;
    bool is_dressed; /* its memory types are made up, and all stand for the real device's first */
    uint32_t index;
    uint32_t transfer_family; /* past the real ones */
    uint64_t heap_bytes;
    _Atomic uint64_t used_bytes[VK_MAX_MEMORY_HEAPS];
} gpu;

typedef struct instance_state {
    gpu gpus[MAX_GPUS];
    uint32_t gpu_count;
} instance_state;

void find_gpus(VkInstance instance, instance_state *state);
void describe_memory(const gpu *g, VkPhysicalDeviceMemoryProperties *memory);
bool really_offers(const gpu *g, const char *extension);
void refuse_hidden_features(const VkDeviceCreateInfo *info);

/* ---- queues.c ---- */

typedef struct device_state device_state;

/* What the caller has as a VkQueue. */
typedef struct queue {
    device_state *device;
    VkQueue real;
    uint32_t family;
} queue;

#define MAX_FAMILIES 16

struct device_state {
    VkDevice handle;
    gpu *gpu;
    queue queues[MAX_FAMILIES];
    struct submission *held; /* oldest first */
    bool is_lost;
    _Atomic uint64_t allocations;
};

uint32_t real_family(const gpu *g, uint32_t family);

/* ---- pipelines.c and commands.c ---- */

bool is_broken(VkPipeline pipeline);
uint32_t family_of(VkCommandBuffer commands);

#endif
