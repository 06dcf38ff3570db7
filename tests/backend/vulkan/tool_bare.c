/* What the driver keeps with no help from tare: backend_vulkan_bare PIPELINES CYCLES [INDEX]
 *
 * Each cycle opens the loader, an instance and device INDEX; creates the pipelines that the
 * stand-in dumped while tare ran; dispatches each over no workgroups, which makes lavapipe compile
 * it; and destroys everything. It allocates no buffer. It prints what backend_cycles prints.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "backend/vulkan/standin/controls.h"
#include "engine/usage.h"

#define MAX_PIPELINES 256
#define MAX_EXTENSIONS 512
#define PUSH_BYTES 128
#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name

/* Calls a function of the open instance. */
#define VK(name) ((PFN_vk##name)v->find(v->instance, "vk" #name))
#define MUST(call) require((call) == VK_SUCCESS, #call)

typedef struct vulkan {
    void *library;
    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    VkDevice device;
    uint32_t family;
    VkPipelineLayout layout;
    VkPipeline pipelines[MAX_PIPELINES];
    size_t pipeline_count;
} vulkan;

static void require(bool ok, const char *what) {
    if (ok)
        return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static void open_instance(vulkan *v) {
    v->library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    void *symbol = v->library ? dlsym(v->library, "vkGetInstanceProcAddr") : NULL;
    require(symbol, "opening libvulkan.so.1");
    memcpy(&v->find, &symbol, sizeof symbol);
    VkApplicationInfo application = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
    MUST(VK(CreateInstance)(&info, NULL, &v->instance));
}

static uint32_t compute_family(vulkan *v, VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = TR_COUNT(families), i = 0;
    VK(GetPhysicalDeviceQueueFamilyProperties)(physical, &count, families);
    while (i + 1 < count && !(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT))
        i++;
    return i;
}

/* With every feature of Vulkan 1.3 that it has, but for robust access, which changes the code. */
static void open_device(vulkan *v, VkPhysicalDevice physical) {
    VkPhysicalDeviceVulkan13Features third = {TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES)};
    VkPhysicalDeviceVulkan12Features second = {TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), &third};
    VkPhysicalDeviceVulkan11Features first = {TYPE(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES), &second};
    VkPhysicalDeviceFeatures2 features = {TYPE(PHYSICAL_DEVICE_FEATURES_2), &first, {0}};
    const char *extension = NULL;
#ifdef VK_KHR_cooperative_matrix
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        TYPE(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR)};
    third.pNext = &matrices;
    VK(GetPhysicalDeviceFeatures2)(physical, &features);
    matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
    third.pNext = matrices.cooperativeMatrix ? &matrices : NULL;
    extension = matrices.cooperativeMatrix ? VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME : NULL;
#else
    VK(GetPhysicalDeviceFeatures2)(physical, &features);
#endif
    features.features.robustBufferAccess = third.robustImageAccess = VK_FALSE;
    v->family = compute_family(v, physical);
    VkDeviceQueueCreateInfo queue = {TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = v->family,
                                     .queueCount = 1, .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {TYPE(DEVICE_CREATE_INFO),
                               &features,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = extension != NULL,
                               .ppEnabledExtensionNames = &extension};
    MUST(VK(CreateDevice)(physical, &info, NULL, &v->device));
}

static void *read_part(FILE *file, size_t size) {
    void *part = malloc(size + 1);
    require(part && fread(part, 1, size, file) == size, "reading a pipeline");
    return part;
}

static void create_pipeline(vulkan *v, const standin_pipeline *header, FILE *file) {
    VkSpecializationMapEntry *entries = read_part(file, header->entry_count * sizeof *entries);
    void *data = read_part(file, header->constant_bytes);
    uint32_t *code = read_part(file, header->code_bytes);
    VkSpecializationInfo constants = {header->entry_count, entries, header->constant_bytes, data};
    VkShaderModuleCreateInfo module = {TYPE(SHADER_MODULE_CREATE_INFO),
                                       .codeSize = header->code_bytes, .pCode = code};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO), NULL,
        header->subgroup_size};
    VkComputePipelineCreateInfo info = {TYPE(COMPUTE_PIPELINE_CREATE_INFO), .layout = v->layout};
    info.stage = (VkPipelineShaderStageCreateInfo){TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
                                                   header->subgroup_size ? &size : NULL,
                                                   header->flags,
                                                   VK_SHADER_STAGE_COMPUTE_BIT,
                                                   .pName = "main",
                                                   .pSpecializationInfo = &constants};
    require(v->pipeline_count < MAX_PIPELINES, "making room for the pipelines");
    MUST(VK(CreateShaderModule)(v->device, &module, NULL, &info.stage.module));
    MUST(VK(CreateComputePipelines)(v->device, VK_NULL_HANDLE, 1, &info, NULL,
                                    &v->pipelines[v->pipeline_count++]));
    VK(DestroyShaderModule)(v->device, info.stage.module, NULL);
    free(entries);
    free(data);
    free(code);
}

static void create_pipelines(vulkan *v, const char *path) {
    VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES};
    VkPipelineLayoutCreateInfo layout = {TYPE(PIPELINE_LAYOUT_CREATE_INFO),
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &range};
    MUST(VK(CreatePipelineLayout)(v->device, &layout, NULL, &v->layout));
    FILE *file = fopen(path, "rb");
    require(file, "opening the pipelines");
    for (standin_pipeline header; fread(&header, sizeof header, 1, file) == 1;)
        create_pipeline(v, &header, file);
    fclose(file);
    require(v->pipeline_count > 0, "finding a pipeline");
}

static void dispatch_each(vulkan *v) {
    static const uint8_t zeros[PUSH_BYTES];
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkQueue queue;
    VkCommandPoolCreateInfo info = {TYPE(COMMAND_POOL_CREATE_INFO), .queueFamilyIndex = v->family};
    MUST(VK(CreateCommandPool)(v->device, &info, NULL, &pool));
    VkCommandBufferAllocateInfo one = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool,
                                       .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    MUST(VK(AllocateCommandBuffers)(v->device, &one, &commands));
    MUST(VK(BeginCommandBuffer)(commands, &begin));
    VK(CmdPushConstants)(commands, v->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES, zeros);
    for (size_t i = 0; i < v->pipeline_count; i++) {
        VK(CmdBindPipeline)(commands, VK_PIPELINE_BIND_POINT_COMPUTE, v->pipelines[i]);
        VK(CmdDispatch)(commands, 0, 1, 1);
    }
    MUST(VK(EndCommandBuffer)(commands));
    VkSubmitInfo work = {TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands};
    VK(GetDeviceQueue)(v->device, v->family, 0, &queue);
    MUST(VK(QueueSubmit)(queue, 1, &work, VK_NULL_HANDLE));
    MUST(VK(QueueWaitIdle)(queue));
    VK(DestroyCommandPool)(v->device, pool, NULL);
}

static void cycle(const char *path, uint32_t index) {
    vulkan *v = &(vulkan){0};
    open_instance(v);
    VkPhysicalDevice physical[16];
    uint32_t count = TR_COUNT(physical);
    MUST(VK(EnumeratePhysicalDevices)(v->instance, &count, physical));
    require(index < count, "finding the device");
    open_device(v, physical[index]);
    create_pipelines(v, path);
    dispatch_each(v);
    for (size_t i = 0; i < v->pipeline_count; i++)
        VK(DestroyPipeline)(v->device, v->pipelines[i], NULL);
    VK(DestroyPipelineLayout)(v->device, v->layout, NULL);
    VK(DestroyDevice)(v->device, NULL);
    VK(DestroyInstance)(v->instance, NULL);
    dlclose(v->library);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fputs("usage: backend_vulkan_bare PIPELINES CYCLES [INDEX]\n", stderr);
        return 2;
    }
    tr_process_usage start = tr_process_usage_now();
    print_usage("start", start);
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
        cycle(argv[1], argc == 4 ? (uint32_t)strtoul(argv[3], NULL, 10) : 0);
        print_usage("cycle", usage_with_threads(start.threads));
    }
    print_usage("end", usage_with_threads(start.threads));
    return 0;
}
