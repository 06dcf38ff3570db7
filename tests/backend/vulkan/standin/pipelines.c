/* Shaders and pipelines: which are to be broken, and writing them out. */
#include <stdio.h>

#include "standin.h"

#define SPIRV_HEADER_WORDS 5
#define OP_CAPABILITY (2u << 16 | 17) /* with its length */

typedef struct shader {
    size_t size;
    uint32_t code[];
} shader;

/* clang-format off */
static const uint32_t empty_shader[] = {
    0x07230203, 0x10000, 0, 5, 0,
    OP_CAPABILITY, 1,                 /* Shader */
    3 << 16 | 14, 0, 1,               /* OpMemoryModel Logical GLSL450 */
    5 << 16 | 15, 5, 1, 0x6e69616d, 0, /* OpEntryPoint GLCompute %1 "main" */
    6 << 16 | 16, 1, 17, 32, 1, 1,    /* OpExecutionMode %1 LocalSize 32 1 1 */
    2 << 16 | 19, 2,                  /* %2 = OpTypeVoid */
    3 << 16 | 33, 3, 2,               /* %3 = OpTypeFunction %2 */
    5 << 16 | 54, 2, 1, 0, 3,         /* %1 = OpFunction %2 None %3 */
    2 << 16 | 248, 4,                 /* %4 = OpLabel */
    1 << 16 | 253,                    /* OpReturn */
    1 << 16 | 56                      /* OpFunctionEnd */
};
/* clang-format on */

static uint32_t broken_capability(void) {
    static const struct {
        const char *name;
        uint32_t number; /* in SPIR-V */
    } capabilities[] = {
        {"anything", 1}, {"subgroups", 63}, {"integer_dot", 6019}, {"matrices", 6022}};
    for (size_t i = 0; i < COUNT(capabilities); i++)
        if (strcmp(settings.broken, capabilities[i].name) == 0)
            return capabilities[i].number;
    complain("'%s' cannot be broken", settings.broken);
}

/* A module begins with its capabilities. */
static bool declares(const shader *s, uint32_t capability) {
    for (size_t at = SPIRV_HEADER_WORDS; s->code[at] == OP_CAPABILITY; at += 2)
        if (s->code[at + 1] == capability)
            return true;
    return false;
}

/* One shader serves with subgroups and without, and its first constant says which. */
static bool turns_subgroups_off(const VkSpecializationInfo *constants) {
    return constants && constants->dataSize && *(const uint32_t *)constants->pData == 0;
}

static bool is_to_break(const VkPipelineShaderStageCreateInfo *stage, const shader *s) {
    return settings.broken[0] && declares(s, broken_capability()) &&
           !(item_is(settings.broken, "subgroups") &&
             turns_subgroups_off(stage->pSpecializationInfo));
}

bool is_broken(VkPipeline pipeline) {
    return *(bool *)object_find(KIND_VkPipeline, pipeline);
}

static void dump(const VkComputePipelineCreateInfo *info, const shader *s) {
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *required = find_in_chain(
        &info->stage, VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    VkSpecializationInfo constants = {0};
    if (info->stage.pSpecializationInfo)
        constants = *info->stage.pSpecializationInfo;
    standin_pipeline header = {info->stage.flags,
                               required ? required->requiredSubgroupSize : 0,
                               *(uint32_t *)object_find(KIND_VkPipelineLayout, info->layout),
                               constants.mapEntryCount,
                               (uint32_t)constants.dataSize,
                               (uint32_t)s->size};
    FILE *file = fopen(settings.dump, "ab");
    if (!file)
        complain("cannot write %s", settings.dump);
    fwrite(&header, sizeof header, 1, file);
    if (constants.mapEntryCount) {
        fwrite(constants.pMapEntries, sizeof *constants.pMapEntries, header.entry_count, file);
        fwrite(constants.pData, 1, constants.dataSize, file);
    }
    fwrite(s->code, 1, s->size, file);
    fclose(file);
}

VkResult vkCreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                              const VkAllocationCallbacks *host, VkShaderModule *out) {
    ENTER_OR_FAIL(vkCreateShaderModule);
    VkShaderModuleCreateInfo used = *info;
    if (item_is(settings.broken, "anything")) {
        used.pCode = empty_shader;
        used.codeSize = sizeof empty_shader;
    }
    VkResult result = real.vkCreateShaderModule(device, &used, host, out);
    if (result == VK_SUCCESS) {
        shader *s = object_add(KIND_VkShaderModule, *out, device, sizeof *s + info->codeSize);
        s->size = info->codeSize;
        memcpy(s->code, info->pCode, s->size);
    }
    return result;
}

void vkDestroyShaderModule(VkDevice device, VkShaderModule module,
                           const VkAllocationCallbacks *host) {
    ENTER(vkDestroyShaderModule);
    object_remove(KIND_VkShaderModule, module);
    real.vkDestroyShaderModule(device, module, host);
}

VkResult vkCreatePipelineLayout(VkDevice device, const VkPipelineLayoutCreateInfo *info,
                                const VkAllocationCallbacks *host, VkPipelineLayout *out) {
    ENTER_OR_FAIL(vkCreatePipelineLayout);
    VkResult result = real.vkCreatePipelineLayout(device, info, host, out);
    if (result == VK_SUCCESS) {
        uint32_t *push_bytes = object_add(KIND_VkPipelineLayout, *out, device, sizeof *push_bytes);
        *push_bytes = info->pushConstantRangeCount ? info->pPushConstantRanges->size : 0;
    }
    return result;
}

void vkDestroyPipelineLayout(VkDevice device, VkPipelineLayout layout,
                             const VkAllocationCallbacks *host) {
    ENTER(vkDestroyPipelineLayout);
    object_remove(KIND_VkPipelineLayout, layout);
    real.vkDestroyPipelineLayout(device, layout, host);
}

VkResult vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                  const VkComputePipelineCreateInfo *infos,
                                  const VkAllocationCallbacks *host, VkPipeline *out) {
    for (uint32_t i = 0; i < count; i++)
        out[i] = VK_NULL_HANDLE;
    ENTER_OR_FAIL(vkCreateComputePipelines);
    for (uint32_t i = 0; i < count && settings.refuse_broken; i++)
        if (is_to_break(&infos[i].stage, object_find(KIND_VkShaderModule, infos[i].stage.module)))
            return VK_ERROR_UNKNOWN;
    VkResult result = real.vkCreateComputePipelines(device, cache, count, infos, host, out);
    for (uint32_t i = 0; i < count && out[i]; i++) {
        const shader *s = object_find(KIND_VkShaderModule, infos[i].stage.module);
        bool *broken = object_add(KIND_VkPipeline, out[i], device, sizeof *broken);
        *broken = is_to_break(&infos[i].stage, s);
        if (settings.dump[0])
            dump(&infos[i], s);
    }
    return result;
}

void vkDestroyPipeline(VkDevice device, VkPipeline pipeline, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyPipeline);
    object_remove(KIND_VkPipeline, pipeline);
    real.vkDestroyPipeline(device, pipeline, host);
}
