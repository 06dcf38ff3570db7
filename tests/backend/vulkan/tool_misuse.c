/* Breaks the rule of Vulkan that its argument names, to show that the validation layer is awake:
 * "leak", "hazard", "hazard-between-submissions", or "none". */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#define BYTES 256
#define VK(name) ((PFN_vk##name)find(instance, "vk" #name))
#define MUST(call) must(call, #call)

static PFN_vkGetInstanceProcAddr find;
static VkInstance instance;
static VkDevice device;

static void must(VkResult result, const char *call) {
    if (result < 0) {
        fprintf(stderr, "%s gave %d\n", call, result);
        exit(1);
    }
}

static void open_device(void) {
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
    void *entry = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    MUST(entry ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED);
    memcpy(&find, &entry, sizeof find);

    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    MUST(VK(CreateInstance)(&instance_info, NULL, &instance));
    VkPhysicalDevice physical;
    MUST(VK(EnumeratePhysicalDevices)(instance, &(uint32_t){1}, &physical));

    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    VK(GetPhysicalDeviceProperties2)(physical, &properties);
    printf("subgroups of %u\n", subgroups.subgroupSize);

    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo device_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                      .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue};
    MUST(VK(CreateDevice)(physical, &device_info, NULL, &device));
}

static void submit_fills(VkCommandPool pool, VkBuffer buffer, int count, bool with_barriers) {
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = pool,
                                        .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkCommandBuffer commands;
    MUST(VK(AllocateCommandBuffers)(device, &info, &commands));
    MUST(VK(BeginCommandBuffer)(commands, &begin));
    for (int i = 0; i < count; i++) {
        if (with_barriers)
            VK(CmdPipelineBarrier)(commands, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
        VK(CmdFillBuffer)(commands, buffer, 0, BYTES, 0);
    }
    MUST(VK(EndCommandBuffer)(commands));

    VkQueue queue;
    VK(GetDeviceQueue)(device, 0, 0, &queue);
    VkSubmitInfo submission = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &commands};
    MUST(VK(QueueSubmit)(queue, 1, &submission, VK_NULL_HANDLE));
}

int main(int count, char **arguments) {
    const char *fault = count > 1 ? arguments[1] : "none";
    open_device();

    VkBufferCreateInfo buffer_info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                      .size = BYTES,
                                      .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkMemoryAllocateInfo memory_info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                        .allocationSize = 1 << 16};
    VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkCommandPool pool;
    MUST(VK(CreateBuffer)(device, &buffer_info, NULL, &buffer));
    MUST(VK(AllocateMemory)(device, &memory_info, NULL, &memory));
    MUST(VK(BindBufferMemory)(device, buffer, memory, 0));
    MUST(VK(CreateCommandPool)(device, &pool_info, NULL, &pool));

    submit_fills(pool, buffer, 2, strcmp(fault, "hazard") != 0);
    submit_fills(pool, buffer, 1, strcmp(fault, "hazard-between-submissions") != 0);
    MUST(VK(DeviceWaitIdle)(device));

    VK(DestroyCommandPool)(device, pool, NULL);
    if (strcmp(fault, "leak") != 0)
        VK(DestroyBuffer)(device, buffer, NULL);
    VK(FreeMemory)(device, memory, NULL);
    VK(DestroyDevice)(device, NULL);
    VK(DestroyInstance)(instance, NULL);
    return 0;
}
