/* Compiles the variants of kernels that a device is asked for. The driver's own cache on disk makes
 * that quick after the first time. */
#include <string.h>

#include "backend/vulkan/vulkan.h"

#define FIRST_VARIANT_CONSTANT 8 /* those before it are the device's: see shaders/common.glsl */
#define CONSTANTS (FIRST_VARIANT_CONSTANT + 4)

static bool compile(tr_vulkan *v, tr_variant variant, VkShaderModule module, VkPipeline *pipeline,
                    tare_error *err) {
    const uint32_t *shape = v->adapter->matrix_shape;
    uint32_t subgroup_size = (uint32_t)v->adapter->about.subgroup_size;
    uint32_t values[CONSTANTS] = {(v->gpu.paths & TARE_PATH_SUBGROUPS) != 0, shape[0], shape[1],
                                  shape[2], subgroup_size * TR_COOPERATIVE_SUBGROUPS};
    memcpy(values + FIRST_VARIANT_CONSTANT, variant.constants, sizeof variant.constants);
    VkSpecializationMapEntry entries[CONSTANTS];
    for (uint32_t i = 0; i < CONSTANTS; i++)
        entries[i] =
            (VkSpecializationMapEntry){i, i * (uint32_t)sizeof values[0], sizeof values[0]};

    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo =
                      &(VkSpecializationInfo){CONSTANTS, entries, sizeof values, values}},
        .layout = v->layout};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {.requiredSubgroupSize =
                                                                    subgroup_size};
    if (variant.kernel == TR_KERNEL_matmul_cooperative) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        TR_CHAIN(&info.stage, size, PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    }
    return TR_VULKAN(v, err, CreateComputePipelines, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
}

static bool add_pipeline(tr_vulkan *v, tr_variant variant, tare_error *err) {
    if (v->pipeline_count == TR_MAX_PIPELINES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "the models on one GPU may use %d pipelines in all",
                       TR_MAX_PIPELINES);
    tr_spirv code = tr_spirv_of((tr_kernel)variant.kernel);
    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = code.bytes,
                                     .pCode = code.words};
    VkShaderModule module;
    if (!TR_VULKAN(v, err, CreateShaderModule, &info, NULL, &module))
        return false;
    struct tr_pipeline *added = &v->pipelines[v->pipeline_count];
    added->variant = variant;
    bool ok = compile(v, variant, module, &added->handle, err);
    v->DestroyShaderModule(v->device, module, NULL);
    v->pipeline_count += ok;
    return ok;
}

bool tr_vulkan_pipeline(tr_vulkan *v, tr_variant variant, VkPipeline *pipeline, tare_error *err) {
    tr_mutex_lock(&v->pipeline_lock);
    size_t i = 0;
    while (i < v->pipeline_count && memcmp(&v->pipelines[i].variant, &variant, sizeof variant) != 0)
        i++;
    bool ok = i < v->pipeline_count || add_pipeline(v, variant, err);
    if (ok)
        *pipeline = v->pipelines[i].handle;
    tr_mutex_unlock(&v->pipeline_lock);
    return ok;
}
