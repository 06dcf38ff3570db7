/* What the devices seem to be. */
#include <stddef.h>
#include <stdio.h>

#include "standin.h"

#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
#define DEFAULT_HEAP_BYTES (UINT64_C(2) << 30)
#define HOST_HEAP_BYTES (UINT64_C(8) << 30)
#define MAX_EXTENSIONS 512

static gpu *gpu_of(VkPhysicalDevice physical) {
    return (gpu *)physical;
}

/* Ends an enumeration as Vulkan does. */
static VkResult give(const void *items, uint32_t total, size_t size, uint32_t *count, void *out) {
    if (!out || *count > total)
        *count = total;
    if (out)
        memcpy(out, items, *count * size);
    return *count < total ? VK_INCOMPLETE : VK_SUCCESS;
}

/* ---- The list ---- */

static VkPhysicalDeviceType type_named(const char *item) {
    if (item_is(item, "discrete"))
        return VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (item_is(item, "integrated"))
        return VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (!item_is(item, "software"))
        complain("there is no kind '%s'", item);
    return VK_PHYSICAL_DEVICE_TYPE_CPU;
}

void find_gpus(VkInstance instance, instance_state *state) {
    VkPhysicalDevice found[MAX_GPUS];
    uint32_t count = MAX_GPUS;
    if (real.vkEnumeratePhysicalDevices(instance, &count, found) < 0 || count == 0)
        return;
    for (uint32_t i = 0; i < MAX_GPUS; i++) {
        const char *named = list_item(settings.kind, i), *heap = list_item(settings.heap, i);
        if (settings.kind[0] ? !named : i >= count)
            return;
        gpu *g = &state->gpus[state->gpu_count++];
        g->instance = instance;
        g->index = i;
        g->real = found[named ? 0 : i];
        g->is_dressed = named != NULL;
        g->type = named ? type_named(named) : VK_PHYSICAL_DEVICE_TYPE_OTHER;
        g->heap_bytes = heap ? number_in(heap) : DEFAULT_HEAP_BYTES;
        real.vkGetPhysicalDeviceQueueFamilyProperties(g->real, &g->transfer_family, NULL);
    }
}

VkResult vkEnumeratePhysicalDevices(VkInstance instance, uint32_t *count, VkPhysicalDevice *out) {
    ENTER_OR_FAIL(vkEnumeratePhysicalDevices);
    instance_state *state = object_find(KIND_VkInstance, instance);
    VkPhysicalDevice all[MAX_GPUS];
    for (uint32_t i = 0; i < MAX_GPUS; i++)
        all[i] = (VkPhysicalDevice)&state->gpus[i];
    return give(all, state->gpu_count, sizeof(VkPhysicalDevice), count, out);
}

/* ---- Properties ---- */

static void dress_properties(const gpu *g, VkPhysicalDeviceProperties *properties) {
    if (g->is_dressed) {
        properties->deviceType = g->type;
        snprintf(properties->deviceName, sizeof properties->deviceName, "Stand-in %u", g->index);
    }
    if (settings.api_minor)
        properties->apiVersion = VK_MAKE_API_VERSION(0, 1, settings.api_minor, 0);
    for (int axis = 0; settings.workgroups && axis < 3; axis++)
        properties->limits.maxComputeWorkGroupCount[axis] = (uint32_t)settings.workgroups;
    if (settings.allocations)
        properties->limits.maxMemoryAllocationCount = (uint32_t)settings.allocations;
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *out) {
    ENTER(vkGetPhysicalDeviceProperties);
    real.vkGetPhysicalDeviceProperties(gpu_of(physical)->real, out);
    dress_properties(gpu_of(physical), out);
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *out) {
    ENTER(vkGetPhysicalDeviceProperties2);
    real.vkGetPhysicalDeviceProperties2(gpu_of(physical)->real, out);
    dress_properties(gpu_of(physical), &out->properties);
    VkPhysicalDeviceVulkan11Properties *core = find_in_chain(out, TYPE(VULKAN_1_1_PROPERTIES));
    VkPhysicalDeviceSubgroupProperties *subgroup = find_in_chain(out, TYPE(SUBGROUP_PROPERTIES));
    VkPhysicalDeviceMaintenance3Properties *third =
        find_in_chain(out, TYPE(MAINTENANCE_3_PROPERTIES));
    VkPhysicalDeviceVulkan13Properties *newest = find_in_chain(out, TYPE(VULKAN_1_3_PROPERTIES));
    if (newest && gpu_of(physical)->is_dressed)
        newest->integerDotProduct4x8BitPackedSignedAccelerated = VK_TRUE;
    VkPhysicalDeviceVulkan12Properties *driver = find_in_chain(out, TYPE(VULKAN_1_2_PROPERTIES));
    if (driver && settings.driver_id)
        driver->driverID = (VkDriverId)settings.driver_id;
    if (core && settings.allocation)
        core->maxMemoryAllocationSize = settings.allocation;
    if (third && settings.allocation)
        third->maxMemoryAllocationSize = settings.allocation;
    if (core && is_hidden("subgroupArithmetic"))
        core->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
    if (subgroup && is_hidden("subgroupArithmetic"))
        subgroup->supportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
}

void vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count,
                                              VkQueueFamilyProperties *out) {
    ENTER(vkGetPhysicalDeviceQueueFamilyProperties);
    VkQueueFamilyProperties all[MAX_FAMILIES];
    uint32_t total = MAX_FAMILIES - 1;
    real.vkGetPhysicalDeviceQueueFamilyProperties(gpu_of(physical)->real, &total, all);
    if (settings.transfer_queue)
        all[total++] = (VkQueueFamilyProperties){VK_QUEUE_TRANSFER_BIT, 1, 0, {1, 1, 1}};
    give(all, total, sizeof *all, count, out);
}

#ifdef VK_KHR_cooperative_matrix
VkResult vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(VkPhysicalDevice physical,
                                                           uint32_t *count,
                                                           VkCooperativeMatrixPropertiesKHR *out) {
    ENTER_OR_FAIL(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
    return real.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(gpu_of(physical)->real, count,
                                                                  out);
}
#endif

/* ---- Memory ---- */

void describe_memory(const gpu *g, VkPhysicalDeviceMemoryProperties *memory) {
    real.vkGetPhysicalDeviceMemoryProperties(g->real, memory);
    if (!g->is_dressed)
        return;
    bool is_apart = g->type != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                   VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | (is_apart ? 0 : local);
    memory->memoryHeapCount = 1 + is_apart;
    memory->memoryHeaps[0] = (VkMemoryHeap){g->heap_bytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
    memory->memoryHeaps[1] = (VkMemoryHeap){HOST_HEAP_BYTES, 0};
    memory->memoryTypeCount = 3;
    memory->memoryTypes[0] = (VkMemoryType){local, 0};
    memory->memoryTypes[1] = (VkMemoryType){mapped, is_apart};
    memory->memoryTypes[2] = (VkMemoryType){mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, is_apart};
}

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice physical,
                                         VkPhysicalDeviceMemoryProperties *out) {
    ENTER(vkGetPhysicalDeviceMemoryProperties);
    describe_memory(gpu_of(physical), out);
}

void vkGetPhysicalDeviceMemoryProperties2(VkPhysicalDevice physical,
                                          VkPhysicalDeviceMemoryProperties2 *out) {
    ENTER(vkGetPhysicalDeviceMemoryProperties2);
    const gpu *g = gpu_of(physical);
    if (!g->is_dressed) {
        real.vkGetPhysicalDeviceMemoryProperties2(g->real, out);
        return;
    }
    describe_memory(g, &out->memoryProperties);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget =
        find_in_chain(out, TYPE(MEMORY_BUDGET_PROPERTIES_EXT));
    if (!budget || is_hidden(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME))
        return;
    for (uint32_t i = 0; i < out->memoryProperties.memoryHeapCount; i++) {
        uint64_t size = out->memoryProperties.memoryHeaps[i].size;
        budget->heapBudget[i] = i == 0 && settings.budget ? settings.budget : size;
        budget->heapUsage[i] = g->used_bytes[i];
    }
    budget->heapUsage[0] += settings.residue * counts.calls[CALL_vkDestroyDevice];
}

/* ---- Extensions ---- */

/* The caller frees them. There is room for one more. */
static VkExtensionProperties *real_extensions(const gpu *g, uint32_t *count) {
    VkExtensionProperties *all = copy_of(NULL, (MAX_EXTENSIONS + 1) * sizeof *all);
    *count = MAX_EXTENSIONS;
    if (real.vkEnumerateDeviceExtensionProperties(g->real, NULL, count, all) != VK_SUCCESS)
        complain("the driver did not list its extensions");
    return all;
}

bool really_offers(const gpu *g, const char *extension) {
    uint32_t count, i = 0;
    VkExtensionProperties *all = real_extensions(g, &count);
    while (i < count && strcmp(all[i].extensionName, extension) != 0)
        i++;
    free(all);
    return i < count;
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer,
                                              uint32_t *count, VkExtensionProperties *out) {
    ENTER_OR_FAIL(vkEnumerateDeviceExtensionProperties);
    (void)layer;
    const gpu *g = gpu_of(physical);
    uint32_t total, shown = 0;
    VkExtensionProperties *all = real_extensions(g, &total);
    if (g->is_dressed && !really_offers(g, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME))
        all[total++] = (VkExtensionProperties){VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
    for (uint32_t i = 0; i < total; i++)
        if (!is_hidden(all[i].extensionName))
            all[shown++] = all[i];
    VkResult result = give(all, shown, sizeof *all, count, out);
    free(all);
    return result;
}

/* ---- Features ---- */

#define FEATURE(type, name, member) {TYPE(type), #member, offsetof(VkPhysicalDevice##name, member)},
#define BASIC(member)                                                                              \
    {TYPE(FEATURES_2), #member, offsetof(VkPhysicalDeviceFeatures2, features.member)},

/* clang-format off */
static const struct {
    VkStructureType type;
    const char *name;
    size_t offset;
} features[] = {
    BASIC(shaderInt16) BASIC(shaderInt64)
    FEATURE(VULKAN_1_1_FEATURES, Vulkan11Features, storageBuffer16BitAccess)
    FEATURE(VULKAN_1_2_FEATURES, Vulkan12Features, storageBuffer8BitAccess)
    FEATURE(VULKAN_1_2_FEATURES, Vulkan12Features, bufferDeviceAddress)
    FEATURE(VULKAN_1_2_FEATURES, Vulkan12Features, shaderFloat16)
    FEATURE(VULKAN_1_2_FEATURES, Vulkan12Features, shaderInt8)
    FEATURE(VULKAN_1_2_FEATURES, Vulkan12Features, vulkanMemoryModel)
    FEATURE(VULKAN_1_3_FEATURES, Vulkan13Features, shaderIntegerDotProduct)
    FEATURE(VULKAN_1_3_FEATURES, Vulkan13Features, subgroupSizeControl)
    FEATURE(SHADER_INTEGER_DOT_PRODUCT_FEATURES, ShaderIntegerDotProductFeatures,
            shaderIntegerDotProduct)
    FEATURE(SUBGROUP_SIZE_CONTROL_FEATURES, SubgroupSizeControlFeatures, subgroupSizeControl)
};
/* clang-format on */

/* Where a chain has this feature, if it is hidden. */
static VkBool32 *hidden_feature(const void *chain, size_t index) {
    char *link = find_in_chain(chain, features[index].type);
    return link && is_hidden(features[index].name) ? (VkBool32 *)(link + features[index].offset)
                                                   : NULL;
}

void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *out) {
    ENTER(vkGetPhysicalDeviceFeatures2);
    real.vkGetPhysicalDeviceFeatures2(gpu_of(physical)->real, out);
    for (size_t i = 0; i < COUNT(features); i++) {
        VkBool32 *offered = hidden_feature(out, i);
        if (offered)
            *offered = VK_FALSE;
    }
}

void refuse_hidden_features(const VkDeviceCreateInfo *info) {
    for (size_t i = 0; i < COUNT(features); i++) {
        const VkBool32 *enabled = hidden_feature(info, i);
        if (enabled && *enabled)
            complain("%s was enabled, but not offered", features[i].name);
    }
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (is_hidden(info->ppEnabledExtensionNames[i]))
            complain("%s was enabled, but not offered", info->ppEnabledExtensionNames[i]);
}
