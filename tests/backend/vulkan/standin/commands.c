/* Command buffers. With `reverse`, commands wait on a stack until the next barrier. */
#include "standin.h"

#define MAX_PUSH_BYTES 128 /* all that a device must allow */

/* What a dispatch takes from the commands before it. */
typedef struct binding {
    VkPipeline pipeline;
    VkPipelineLayout layout;
    uint32_t push_bytes;
    uint8_t push[MAX_PUSH_BYTES];
} binding;

typedef struct command {
    struct command *earlier;
    function type;
    binding bound;
    uint32_t groups[3];
    VkBuffer from, to;
    VkBufferCopy region;
    uint32_t fill;
    void *data;
} command;

/* A pool, and also each of its buffers. */
typedef struct recorder {
    uint32_t family;
    bool can_only_copy;
    binding bound;
    command *waiting;
} recorder;

static recorder *recorder_of(VkCommandBuffer commands) {
    return object_find(KIND_VkCommandBuffer, commands);
}

uint32_t family_of(VkCommandBuffer commands) {
    return recorder_of(commands)->family;
}

/* ---- Pools ---- */

VkResult vkCreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo *info,
                             const VkAllocationCallbacks *host, VkCommandPool *out) {
    ENTER_OR_FAIL(vkCreateCommandPool);
    const device_state *state = object_find(KIND_VkDevice, device);
    VkCommandPoolCreateInfo plain = *info;
    plain.queueFamilyIndex = real_family(state->gpu, info->queueFamilyIndex);
    VkResult result = real.vkCreateCommandPool(device, &plain, host, out);
    if (result == VK_SUCCESS) {
        recorder *pool = object_add(KIND_VkCommandPool, *out, device, sizeof *pool);
        pool->family = info->queueFamilyIndex;
        pool->can_only_copy = plain.queueFamilyIndex != info->queueFamilyIndex;
    }
    return result;
}

void vkDestroyCommandPool(VkDevice device, VkCommandPool pool, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyCommandPool);
    objects_remove_owned(pool);
    object_remove(KIND_VkCommandPool, pool);
    real.vkDestroyCommandPool(device, pool, host);
}

VkResult vkResetCommandPool(VkDevice device, VkCommandPool pool, VkCommandPoolResetFlags flags) {
    ENTER_OR_FAIL(vkResetCommandPool);
    return real.vkResetCommandPool(device, pool, flags);
}

VkResult vkAllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo *info,
                                  VkCommandBuffer *out) {
    for (uint32_t i = 0; i < info->commandBufferCount; i++)
        out[i] = NULL;
    ENTER_OR_FAIL(vkAllocateCommandBuffers);
    VkResult result = real.vkAllocateCommandBuffers(device, info, out);
    const recorder *pool = object_find(KIND_VkCommandPool, info->commandPool);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->commandBufferCount; i++)
        *(recorder *)object_add(KIND_VkCommandBuffer, out[i], info->commandPool, sizeof *pool) =
            *pool;
    return result;
}

/* ---- The stack ---- */

static void emit(VkCommandBuffer commands, const command *c) {
    const VkBufferCopy *region = &c->region;
    if (c->type == CALL_vkCmdDispatch) {
        real.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, c->bound.pipeline);
        if (c->bound.push_bytes)
            real.vkCmdPushConstants(commands, c->bound.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    c->bound.push_bytes, c->bound.push);
        real.vkCmdDispatch(commands, c->groups[0], c->groups[1], c->groups[2]);
    } else if (c->type == CALL_vkCmdCopyBuffer) {
        real.vkCmdCopyBuffer(commands, c->from, c->to, 1, region);
    } else if (c->type == CALL_vkCmdUpdateBuffer) {
        real.vkCmdUpdateBuffer(commands, c->to, region->dstOffset, region->size, c->data);
    } else {
        real.vkCmdFillBuffer(commands, c->to, region->dstOffset, region->size, c->fill);
    }
}

/* With `commands` NULL, they are only dropped. */
static void unwind(recorder *r, VkCommandBuffer commands) {
    for (command *c; (c = r->waiting); free(c)) {
        r->waiting = c->earlier;
        if (commands)
            emit(commands, c);
        free(c->data);
    }
}

static void add(VkCommandBuffer commands, command c) {
    recorder *r = recorder_of(commands);
    if (settings.drop_barriers && r->waiting && r->waiting->type != c.type)
        unwind(r, commands);
    c.earlier = r->waiting;
    r->waiting = copy_of(&c, sizeof c);
    if (!settings.reverse)
        unwind(r, commands);
}

/* ---- Recording ---- */

VkResult vkBeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    ENTER_OR_FAIL(vkBeginCommandBuffer);
    recorder *r = recorder_of(commands);
    unwind(r, NULL);
    r->bound = (binding){0};
    return real.vkBeginCommandBuffer(commands, info);
}

VkResult vkEndCommandBuffer(VkCommandBuffer commands) {
    unwind(recorder_of(commands), commands);
    ENTER_OR_FAIL(vkEndCommandBuffer);
    return real.vkEndCommandBuffer(commands);
}

void vkCmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
    ENTER(vkCmdBindPipeline);
    if (point != VK_PIPELINE_BIND_POINT_COMPUTE)
        complain("a pipeline was bound for something other than computing");
    recorder_of(commands)->bound.pipeline = pipeline;
}

void vkCmdPushConstants(VkCommandBuffer commands, VkPipelineLayout layout,
                        VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                        const void *values) {
    ENTER(vkCmdPushConstants);
    if (stages != VK_SHADER_STAGE_COMPUTE_BIT || offset + size > MAX_PUSH_BYTES)
        complain("push constants end at byte %u, for stages %#x", offset + size, stages);
    binding *bound = &recorder_of(commands)->bound;
    if (layout != bound->layout || offset + size > bound->push_bytes)
        bound->push_bytes = offset + size;
    bound->layout = layout;
    memcpy(bound->push + offset, values, size);
}

void vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    ENTER(vkCmdDispatch);
    const recorder *r = recorder_of(commands);
    uint64_t most = settings.workgroups;
    if (most && (x > most || y > most || z > most))
        complain("a dispatch of %u x %u x %u workgroups is past the limit", x, y, z);
    if (r->can_only_copy)
        complain("a dispatch was recorded for a queue that can only copy");
    if (!is_broken(r->bound.pipeline))
        add(commands,
            (command){.type = CALL_vkCmdDispatch, .bound = r->bound, .groups = {x, y, z}});
}

void vkCmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                     const VkBufferCopy *regions) {
    ENTER(vkCmdCopyBuffer);
    if (count == 0)
        complain("a copy has no regions");
    for (uint32_t i = 0; i < count; i++)
        add(commands,
            (command){.type = CALL_vkCmdCopyBuffer, .from = from, .to = to, .region = regions[i]});
}

void vkCmdUpdateBuffer(VkCommandBuffer commands, VkBuffer to, VkDeviceSize offset,
                       VkDeviceSize size, const void *data) {
    ENTER(vkCmdUpdateBuffer);
    add(commands, (command){.type = CALL_vkCmdUpdateBuffer,
                            .to = to,
                            .region = {0, offset, size},
                            .data = copy_of(data, size)});
}

void vkCmdFillBuffer(VkCommandBuffer commands, VkBuffer to, VkDeviceSize offset, VkDeviceSize size,
                     uint32_t fill) {
    ENTER(vkCmdFillBuffer);
    add(commands,
        (command){
            .type = CALL_vkCmdFillBuffer, .to = to, .region = {0, offset, size}, .fill = fill});
}

void vkCmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                          VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                          const VkMemoryBarrier *barriers, uint32_t buffer_count,
                          const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                          const VkImageMemoryBarrier *images) {
    ENTER(vkCmdPipelineBarrier);
    recorder *r = recorder_of(commands);
    if (r->can_only_copy && ((before | after) & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT))
        complain("a barrier names shaders, on a queue that can only copy");
    if (settings.drop_barriers)
        return;
    unwind(r, commands);
    real.vkCmdPipelineBarrier(commands, before, after, flags, count, barriers, buffer_count,
                              buffers, image_count, images);
}
